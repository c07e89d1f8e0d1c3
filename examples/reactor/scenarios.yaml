Within 30%:
  heat_transfer: {between: [0.7, 1.3]}
  reaction_heat: {between: [0.7, 1.3]}
  flow: {between: [0.7, 1.3]}
Fouled jacket:
  heat_transfer: 0.7
  reaction_heat: {between: [1.0, 1.3]}
  flow: {between: [0.7, 1.3]}
Worst corner: {heat_transfer: 0.7, reaction_heat: 1.3, flow: 1.3}
As designed: {}
