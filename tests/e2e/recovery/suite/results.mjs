// What the provider sends for a call, and so what its buyer must get.
export const resultOf = (call, charge) => `${call} ${charge}`;

export const eventsOf = (call, charge) => [1, 2, 3].map((part) => `data: ${resultOf(call, charge)} ${part}\n\n`);
