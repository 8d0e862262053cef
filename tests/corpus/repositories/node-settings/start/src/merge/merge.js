const isPlain = (value) => value != null && Object.getPrototypeOf(value) === Object.prototype;

/** A new object with `extra` laid over `base`. Neither is changed. */
export function merge(base, extra) {
  const result = { ...base };
  for (const [key, value] of Object.entries(extra)) {
    if (value === undefined || key === "__proto__") continue;
    result[key] = isPlain(value) && isPlain(base[key]) ? { ...base[key], ...value } : value;
  }
  return result;
}
