// Why a rollout got its reward, and what is suspicious about it.

import { h } from "./dom.js";
import { count, decimal, usd, words } from "./format.js";
import { verbatim } from "./text.js";
import { meaningOf } from "./widgets.js";

/** Only where a reward function has answered, or failed to. */
export function rewardView(result) {
  if (!result?.reward_function && !result?.reward_detail) return null;
  const term = (selector, name, value) => h(selector, h(".label", name), h("strong", value));
  const parts = Object.entries(result.reward_parts);
  return h(
    "section.panel.reward",
    h(
      ".terms",
      term(".total", "Reward", result.reward === null ? "none" : decimal(result.reward)),
      parts.map(([name, value], index) => [
        h("span.muted", !index ? "=" : value < 0 ? "−" : "+"),
        term(".part", words(name), decimal(index ? Math.abs(value) : value)),
      ]),
      h(
        ".end",
        term(".base", "Base reward", decimal(result.base_reward)),
        result.reward_cost !== 0 &&
          term("", "Judges' cost", result.reward_cost === null ? "unknown" : usd(result.reward_cost)),
      ),
    ),
    result.reward_detail && [
      h(".label", result.reward === null ? "Why there is no reward" : "Reasons"),
      verbatim("p.reasons", result.reward_detail, 6),
    ],
  );
}

/** `address(fields)` leads to a place in this rollout. */
export function flagsView(result, address) {
  function evidenceView({ text, file, line, step, turn }) {
    const where = step
      ? h("a", { href: address({ turn, step }) }, `Step ${step}`, turn && ` of ${turn}`)
      : file && h("a", { href: address({ tab: "patch", file, line }) }, file, line && `, line ${line}`);
    return h(".evidence", where, verbatim(where ? "pre" : "p", text, 4));
  }
  return result?.flags.map((flag) =>
    h(
      ".suspicion.warn",
      h("p", h("strong.cause", `⚑ ${words(flag)}`), ` ${meaningOf(flag)}.`),
      result.flag_evidence[flag]
        ? evidenceView(result.flag_evidence[flag])
        : h("p.muted", "No evidence was stored."),
    ),
  );
}

/** A patch that does nothing passes nearly all the tests, so what it fixed and broke says more. */
export function testsSummary(result) {
  if (typeof result?.tests_fixed === "number") {
    const broken = typeof result.tests_broken === "number" ? `, ${count(result.tests_broken)} broken` : "";
    return `${count(result.tests_fixed)} of ${count(result.tests_to_fix)} fixed${broken}`;
  }
  return result?.tests_total > 0 && `${count(result.tests_passed)} of ${count(result.tests_total)} passed`;
}
