// The tutorials' pages keep their formulas between dollar signs.
window.MathJax = { tex: { inlineMath: [["\\(", "\\)"], ["$", "$"]] } };
