// Opens the part of the reference that a link leads to.

import "./copy.js";

function openTarget() {
  const details = document.querySelector(":target > details");
  if (details) details.open = true;
}

addEventListener("hashchange", openTarget);
addEventListener("load", openTarget);
