// A team's rollout: a lane per role with its turns in time, and the candidate patches.

import { fileList } from "./diff.js";
import { h, share } from "./dom.js";
import { duration, usd } from "./format.js";
import { link } from "./route.js";
import { verbatim } from "./text.js";
import { badge, nothing, tone } from "./widgets.js";

/** Turns that overlap in time go on different tracks of their lane. */
function tracks(turns) {
  const result = [];
  for (const turn of [...turns].sort((a, b) => a.start - b.start)) {
    const free = result.find((track) => track.at(-1).end <= turn.start);
    if (free) free.push(turn);
    else result.push([turn]);
  }
  return result;
}

export function teamLanes(team, here, current) {
  const span = Math.max(0.001, ...team.turns.map((turn) => turn.end));
  const block = (turn) =>
    h(
      `a.turn.${tone(turn.outcome)}`,
      {
        href: link({ ...here, turn: turn.name }),
        "aria-current": turn === current && "true",
        title: `${turn.name}: ${turn.outcome}, ${duration(turn.end - turn.start)}, ${usd(turn.cost)}`,
        style: { left: share(turn.start / span), width: share((turn.end - turn.start) / span) },
      },
      turn.name,
    );
  const lane = (role) => {
    const own = tracks(team.turns.filter((turn) => turn.role === role));
    return h(
      ".lane",
      h("span.role", role),
      h(
        ".tracks",
        own.map((track) => h(".turns", track.map(block))),
      ),
    );
  };
  const heading = current
    ? [h("h2", current.name), badge(current.outcome), h("a.end", { href: link(here) }, "Show the whole team")]
    : [h("h2", "Team"), h("span.end", "Choose a turn to read its steps")];
  const scale = h(
    ".scale",
    ["0", duration(span / 2), duration(span)].map((text) => h("span", text)),
  );
  return h("section.panel.lanes", h("header", heading), team.roles.map(lane), h(".lane", h("span"), scale));
}

export function turnList({ turns }, here, current) {
  const entry = (turn) =>
    h(
      "a.entry",
      { href: link({ ...here, turn: turn.name }), "aria-current": turn === current && "true" },
      h(`span.dot.${tone(turn.outcome)}`),
      h("span.what", turn.name, turn.outcome !== "finished" && h("span.muted", ` ${turn.outcome}`)),
    );
  return h(
    current ? "nav.family" : "nav.outline",
    { "aria-label": "Turns" },
    h("h2", "Turns"),
    turns.map(entry),
  );
}

const candidateHeading = ({ name, parent, standing, won }, prefix = "") =>
  h(
    "header.title",
    h("h2", prefix, name),
    badge(standing),
    won && h("span.mark", "chosen"),
    parent && h("span.muted", `after ${parent}`),
  );

/** What the Patch tab shows, and whose it is: a turn's candidate, else its own changes, else the team's patch. */
export function patchOfTurn({ candidates }, turn, teamPatch) {
  const own = candidates.find((each) => (turn ? each.name === turn.candidate : each.won));
  if (own) return { patch: turn ? own.patch : teamPatch, heading: candidateHeading(own, "Candidate ") };
  if (!turn) return { patch: teamPatch };
  return { patch: turn.patch, heading: h("h2", `The changes of ${turn.name}, which are no candidate`) };
}

export function checksNote(candidate) {
  const checks = candidate?.checks ?? [];
  const passed = checks.filter((check) => check.exit === 0).length;
  const selector = passed < checks.length ? "span.minus" : "span.muted";
  return checks.length > 0 && h(selector, `${passed} of ${checks.length} checks passed`);
}

/** What the team ran to judge a candidate. */
export function checksView(candidate) {
  if (!candidate) return nothing("This turn has proposed no patch, so nothing of it was tested.");
  const checkView = ({ command, exit, output }) =>
    h(
      exit === 0 ? ".call" : ".call.failed",
      h(
        ".caption",
        h("span.tool", "check"),
        h(
          "span.end",
          exit === 0 ? h("span.plus", "passed") : h("span.minus", exit ? `exit ${exit}` : "stopped"),
        ),
      ),
      verbatim("pre.command", command),
      output && verbatim("pre.output", output, 40),
    );
  return [
    candidateHeading(candidate, "The team's checks of candidate "),
    !candidate.won && h("p.muted", "The task's own tests are run only on the candidate that is chosen."),
    candidate.checks.length
      ? candidate.checks.map(checkView)
      : nothing(candidate.detail || "No check was run."),
  ];
}

export function candidatesView({ candidates }) {
  const card = (candidate) =>
    h(
      "section.panel.content.candidate",
      candidateHeading(candidate),
      candidate.detail && h("p", candidate.detail),
      candidate.patch ? fileList(candidate.patch) : nothing("Its patch is empty."),
    );
  return candidates.length ? candidates.map(card) : nothing("No patch was proposed.");
}
