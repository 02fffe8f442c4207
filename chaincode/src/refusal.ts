/** Fabric passes on an error's message alone, so the message starts with a reason that clients can match. */
export class Refusal extends Error {
  constructor(reason: "INVALID" | "FORBIDDEN" | "GAP" | "FORK" | "OVERLAP", detail: string) {
    super(`${reason}: ${detail}`);
  }
}

export function requireWhole(name: string, value: number, least: number, most = Number.MAX_SAFE_INTEGER) {
  if (!Number.isInteger(value) || value < least || value > most) {
    throw new Refusal("INVALID", `${name} must be a whole number from ${least} to ${most}`);
  }
}

/** Names become parts of state keys. */
export function isName(value: unknown): value is string {
  return typeof value === "string" && /^[^\p{Cc}\p{Cs}]{1,512}$/u.test(value);
}
