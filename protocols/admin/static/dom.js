// Views describe elements with h(), and patch() brings the page into line. Text is never read as
// markup. A node that is still wanted stays, and so do its focus, its scroll and any selection.

const SVG_TAGS = new Set(["svg", "path", "line", "polyline", "text", "circle"]);
const drawn = new WeakMap();

// `what` is a tag and its classes, as in "a.card". A `key` tells an element from its siblings.
export function h(what, props, ...children) {
  const [tag, ...classes] = what.split(".");
  const { key = "", class: more, ...rest } = props ?? {};
  const className = [...classes, more].filter(Boolean).join(" ");
  return { tag, key: `${what} ${key}`, props: { ...rest, class: className || null }, children };
}

export function patch(parent, children, sparesSelection = true) {
  const selection = getSelection();
  const range = sparesSelection && !selection.isCollapsed ? selection.getRangeAt(0) : null;
  patchChildren(parent, children, range);
}

function patchChildren(parent, children, range) {
  const wanted = children.flat(Infinity).filter((child) => child || child === 0);
  const spare = new Map();
  for (const node of parent.childNodes) {
    const key = drawn.get(node)?.key;
    if (!spare.get(key)?.push(node)) spare.set(key, [node]);
  }
  const nodes = wanted.map((child) => spare.get(child.key)?.shift() ?? create(child));
  for (const node of [...spare.values()].flat()) node.remove();
  let next = parent.firstChild;
  nodes.forEach((node, at) => {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    update(node, wanted[at], range);
  });
}

function create({ tag }) {
  if (!tag) return document.createTextNode("");
  return SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

function update(node, wanted, range) {
  if (!wanted.tag) {
    const isSelected = node.data && range?.intersectsNode(node);
    if (node.data !== String(wanted) && !isSelected) node.data = wanted;
    return;
  }
  const before = drawn.get(node)?.props ?? {};
  drawn.set(node, wanted);
  patchChildren(node, wanted.children, range);
  for (const name of Object.keys({ ...before, ...wanted.props })) {
    if (wanted.props[name] !== before[name]) assign(node, name, wanted.props[name]);
  }
}

function assign(node, name, value) {
  if (name.startsWith("on") || name === "value") node[name] = value ?? null;
  // The page's content security policy allows this, and not a style attribute.
  else if (name === "style") node.style.cssText = value ?? "";
  else if (value === null || value === undefined || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}
