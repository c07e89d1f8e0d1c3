files: exports
time: Timestamp
time_zone: Europe/Berlin
actions: {compressor: "K-201.STATE"}
states: {temp: "TT-204.PV [°C]"}
outcomes: {kwh: "JT-201.PV [kWh]"}
disturbances: {flow: "FT-210.PV [m3/h]", price: "Tariff [€/kWh]"}
reward: -kwh * price
limits: ["2 <= temp <= 5"]
