"use strict";

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

module.exports = async function retry(action, { attempts = 3, delay = 0 } = {}) {
  for (let attempt = 1; attempt <= attempts; attempt++) {
    try {
      return await action(attempt);
    } catch (error) {
      await sleep(delay * attempt);
    }
  }
};
