export class Cache {
  #entries = new Map();

  constructor(limit) {
    this.limit = limit;
  }

  has(key) {
    return this.#entries.has(key);
  }

  get(key) {
    return this.#entries.get(key);
  }

  set(key, value) {
    this.#entries.delete(key);
    this.#entries.set(key, value);
    if (this.#entries.size > this.limit) this.#entries.delete(this.keys()[0]);
    return this;
  }

  /** Next to be dropped first. */
  keys() {
    return [...this.#entries.keys()];
  }
}
