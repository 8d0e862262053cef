// Making elements. A string only ever becomes a text node or an attribute's value.

function filled(element, parts) {
  for (const part of parts.flat(Infinity)) {
    if (part === null || part === undefined || part === false || part === "") continue;
    if (typeof part !== "object" || part instanceof Node) element.append(part);
    else
      for (const [name, value] of Object.entries(part)) {
        if (name === "style") Object.assign(element.style, value);
        else if (typeof value === "function") element.addEventListener(name, value);
        else if (value !== null && value !== undefined && value !== false) element.setAttribute(name, value);
      }
  }
  return element;
}

function made(create, selector, parts) {
  const [tag, ...classes] = selector.split(".");
  const element = create(tag || "div");
  if (classes.length) element.setAttribute("class", classes.join(" "));
  return filled(element, parts);
}

/** h("a.big", {href, click() {}}, "text", child, [more]) */
export const h = (selector, ...parts) => made((tag) => document.createElement(tag), selector, parts);

export const svg = (selector, ...parts) =>
  made((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), selector, parts);

export function refill(element, ...parts) {
  element.replaceChildren();
  return filled(element, parts);
}

export const share = (fraction) => `${fraction * 100}%`;

// Whatever is cut short to fit says all of itself in a tooltip.
addEventListener("pointerover", ({ target }) => {
  for (let element = target; element instanceof HTMLElement; element = element.parentElement) {
    if (element.scrollWidth > element.clientWidth && getComputedStyle(element).textOverflow === "ellipsis") {
      element.title ||= element.textContent;
    }
  }
});
