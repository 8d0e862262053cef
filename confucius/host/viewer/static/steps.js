// One step: what the model thought and said, its calls and their output, and what changed.

import { diffView } from "./diff.js";
import { h } from "./dom.js";
import { copyButton } from "./fold.js";
import { compact, count, duration, percent, plural, usd, words } from "./format.js";
import { prose, verbatim } from "./text.js";

const SPEAKERS = {
  user: "Message from a person",
  harness: "Message from the harness",
  system: "System message",
};
const SLIPS = {
  leaked_call: "a call written as text",
  only_thinking: "only thinking",
  empty: "an empty reply",
  cut_off: "cut off by the output limit",
  garbled_call: "a garbled call",
  remark: "only a remark",
};

const callFailed = (item) => item.kind === "call" && Boolean(item.error || item.exit);
export const stepFailed = (step) => step.items.some(callFailed);
export const stepHas = (step, kind) => step.items.some((item) => item.kind === kind);

export function stepHeadline(step) {
  if (step.number === 0) return "Task";
  const first = (kind) => step.items.find((item) => item.kind === kind);
  return first("call")?.headline ?? first("text")?.text.slice(0, 120) ?? "An empty reply";
}

const aside = (kind, title, ...parts) => h(`.aside.${kind}`, h(".label", title), parts);

const ITEM_VIEWS = {
  reasoning: (item) => aside("reasoning", "Reasoning", prose(item.text, 10)),
  text: (item) => prose(item.text),
  message: (item) =>
    item.source === "task"
      ? prose(item.text, 8)
      : aside("message", SPEAKERS[item.source] ?? item.source, prose(item.text)),
  notice: (item) => aside("notice", item.source, prose(item.text)),
  call: callView,
  changes: (item) => [
    item.diff && diffView(item.diff),
    item.left_out.length > 0 &&
      aside(
        "notice",
        "Left out of the patch",
        verbatim("pre", item.left_out.map((each) => each.join(": ")).join("\n")),
      ),
  ],
  compaction(item) {
    const effects = [
      item.masked > 0 && `${plural(item.masked, "output")} hidden`,
      item.through > 0 && `steps 1 to ${item.through} summed up`,
    ];
    return aside(
      "compaction",
      `Compacted at ${count(item.before)} tokens`,
      effects.filter(Boolean).join(", "),
      item.text && prose(item.text, 6),
    );
  },
};

function callView(call) {
  const short = ([, value]) => value.length < 100 && !value.includes("\n");
  const input = call.input ?? [];
  const command = call.tool === "bash" && input.find(([name]) => name === "command");
  const rest = input.filter((each) => each !== command);
  const status = call.exit ? `exit ${call.exit}` : call.error && "error";
  return h(
    callFailed(call) ? ".call.failed" : ".call",
    h(
      ".caption",
      h("span.tool", call.tool),
      rest.filter(short).map(([name, value]) => h("span.argument", h("span.muted", `${name} `), value)),
      h(
        "span.end",
        status && h("span.minus", status),
        "output" in call ? duration(call.seconds) : "no result yet",
        command && copyButton("command", command[1]),
      ),
    ),
    command && verbatim("pre.command", command[1], 20),
    rest
      .filter((each) => !short(each))
      .map(([name, value]) => [h(".argument-name", name), verbatim("pre.input", value)]),
    "output" in call && verbatim("pre.output", call.output),
  );
}

export function stepView(step, href, row) {
  const inherited = row.parent !== null && step.number > 0 && step.number <= row.fork_step;
  const figures = step.context > 0 && [
    `${compact(step.context)} context`,
    `${percent(step.cached / step.context)} cached`,
    step.cost !== null && usd(step.cost),
    step.at === null ? !inherited && "before it was resumed" : `at ${duration(step.at)}`,
  ];
  return h(
    "article.step",
    { "data-step": step.number, tabindex: -1 },
    h(
      "header",
      h("a", { href }, step.number ? `Step ${step.number}` : "Task"),
      inherited && h("span.mark", `inherited from #${row.parent}`),
      step.slip && h("span.badge.warn", `slip: ${SLIPS[step.slip]}`),
      step.stop === "refusal" && h("span.badge.warn", "refused"),
      figures &&
        h(
          "span.end",
          figures.filter(Boolean).map((text) => h("span", text)),
        ),
    ),
    step.items.map((item) => ITEM_VIEWS[item.kind](item)),
  );
}

export const endView = (end) =>
  end && h(".ending", h("strong", `Ended: ${words(end.reason)}`), h("span.muted", end.detail));
