Usual day: {}
Night peak: {peak: night}
Cold snap: {weather: -8}
Frost: {weather: -1, held_out: true}
Frost, night peak: {weather: -2, peak: night, held_out: true}
