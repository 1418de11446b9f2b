// What the other scripts share. They are joined into one, and make elements only through these, so text stays text.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const text = (place) => data.texts[place];

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter(Boolean));
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function number(value, digits = 3) {
  const rounded = Number(value.toPrecision(digits));
  const extreme = rounded && (Math.abs(rounded) < 1e-4 || Math.abs(rounded) >= 1e6);
  return (extreme ? rounded.toExponential() : String(rounded)).replace("-", "−");
}

const signed = (value, digits = 3) => (value == null ? "none" : (value > 0 ? "+" : "") + number(value, digits));
const dotted = (parts) => parts.filter(Boolean).join(" · ");
const largest = (values) => values.reduce((most, value) => Math.max(most, Math.abs(value ?? 0)), 0);

// Blue above zero and orange below. The root keeps small credit visible beside one large value.
function paint(element, value, scale) {
  element.classList.add("painted", value < 0 ? "down" : "up");
  element.style.setProperty("--strength", value ? `${Math.round(100 * Math.sqrt(Math.abs(value) / scale))}%` : "0%");
  return element;
}
