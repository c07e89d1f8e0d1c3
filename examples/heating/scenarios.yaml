Usual day: {}
Night peak: {peak: night}
Cold snap: {weather: -8}
Frost, night peak: {peak: night, weather: -2, held_out: true}
