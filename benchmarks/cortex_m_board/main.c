/* Plays recorded steps through an exported policy on a bare Cortex-M4F, and prints each result in hexadecimal. */
#include <stdint.h>

#include "policy.h"
#include "steps.h" /* STEPS, firsts, observations, action_type and STEP. */

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define COPROCESSOR_ACCESS REGISTER(0xE000ED88)
#define TIMER_CONTROL REGISTER(0x40000000)
#define TIMER_VALUE REGISTER(0x40000004)

enum { WRITE_TEXT = 0x04, EXIT = 0x18, HAS_FINISHED = 0x20026, WATCHED_WORDS = 1024 };
static const uint32_t PAINT = 0xA5A5A5A5;

static policy_state state;
static action_type actions[STEPS][POLICY_ACTION_SIZE];

static void ask_host(uint32_t request, uintptr_t argument) {
    register uint32_t r0 __asm__("r0") = request;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

static void print(uint32_t word) {
    static char text[] = "00000000\n";
    for (int place = 7; place >= 0; place--, word >>= 4) text[place] = "0123456789abcdef"[word & 15];
    ask_host(WRITE_TEXT, (uintptr_t)text);
}

__attribute__((noinline)) static void play(void) {
    volatile uint32_t *stack;
    __asm__ volatile("mov %0, sp" : "=r"(stack));
    for (int depth = 1; depth <= WATCHED_WORDS; depth++) stack[-depth] = PAINT;

    TIMER_VALUE = UINT32_MAX;
    TIMER_CONTROL = 1;
    for (int step = 0; step < STEPS; step++) {
        if (firsts[step]) policy_reset(&state);
        STEP(&state, observations[step], actions[step]);
    }
    const uint32_t ticks = UINT32_MAX - TIMER_VALUE;

    int depth = WATCHED_WORDS;
    while (depth > 0 && stack[-depth] == PAINT) depth--;
    print(ticks);
    print(4 * depth);
    print(sizeof state);
    for (int step = 0; step < STEPS; step++) {
        for (int place = 0; place < POLICY_ACTION_SIZE; place++) {
            const union { float number; uint32_t bits; } action = {(float)actions[step][place]};
            print(action.bits);
        }
    }
}

void start(void) {
    COPROCESSOR_ACCESS |= 0xFu << 20;
    __asm__ volatile("dsb\n isb");
    play();
    ask_host(EXIT, HAS_FINISHED);
}

extern char stack_top[];
__attribute__((section(".vectors"), used)) static const struct {
    void *stack;
    void (*reset)(void);
} vectors = {stack_top, start};
