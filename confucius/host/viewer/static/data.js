// Loading a document: from the server, or from the compressed copy in this file.

export const served = document.documentElement.dataset.mode === "served";
const lastFetched = new Map();

/** A served document that has not changed comes back as the same object. */
export const loadIndex = () => (served ? fetched("index") : unpacked("index"));

/** A finished rollout is asked for again only when its row changes, as after a new grading. */
export async function loadRollout(run, row) {
  const key = `${run}/${row.name}`;
  if (!served) return unpacked(key);
  return fetched(key, "doing" in row ? null : JSON.stringify(row));
}

/** The next matches of a search of the logs, from the server. */
export const loadMatches = async (run, text, after) =>
  (await asked(`search/${run}?${new URLSearchParams({ text, after })}`)).json();

async function asked(address, headers) {
  const response = await fetch(address, { headers }).catch(() => {
    throw new Error(
      "The server does not answer. Run `confucius view` again, and open the address it prints.",
    );
  });
  if (!response.ok && response.status !== 304) throw new Error(await response.text());
  return response;
}

async function fetched(key, edition = null) {
  const last = lastFetched.get(key);
  if (edition && last?.edition === edition) return last.value;
  const headers = last ? { "If-None-Match": last.tag } : {};
  const response = await asked(key.split("/").map(encodeURIComponent).join("/"), headers);
  const entry = response.ok ? { tag: response.headers.get("ETag"), value: await response.json() } : last;
  lastFetched.delete(key);
  lastFetched.set(key, { ...entry, edition });
  if (lastFetched.size > 40) lastFetched.delete(lastFetched.keys().next().value);
  return entry.value;
}

async function unpacked(key) {
  const holder = () => document.getElementById(`data/${key}`);
  // An element is whole once the parser has gone on to the next.
  while (document.readyState === "loading" && !holder()?.nextSibling) {
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
  if (!holder()?.nextSibling) throw new Error("This file was cut short. Write or copy it again.");
  const bytes = Uint8Array.from(atob(holder().textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}
