As trained: {}
Night peak: {peak: night}
Cold snap: {weather: -8}
