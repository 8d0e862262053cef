import { defaults } from "./defaults.js";
import { merge } from "./merge/merge.js";

export { defaults, merge };

export function settings(...layers) {
  return layers.reduce((result, layer) => merge(result, layer), merge({}, defaults));
}
