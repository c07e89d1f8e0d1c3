/* QEMU's mps2-an386 has 4 MiB at each of these addresses, and loads every section itself. */
MEMORY {
    CODE (rx) : ORIGIN = 0x00000000, LENGTH = 4M
    DATA (rw) : ORIGIN = 0x20000000, LENGTH = 4M
}

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > CODE
    .data : { *(.data*) *(.bss*) *(COMMON) } > DATA
    stack_top = ORIGIN(DATA) + LENGTH(DATA);
}
