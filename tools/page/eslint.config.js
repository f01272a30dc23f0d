import js from "@eslint/js";

export default [
  js.configs.recommended,
  // The type check knows the browser's names.
  { rules: { "no-undef": "off", eqeqeq: "error", "prefer-const": "error", "no-eval": "error", "no-var": "error" } },
];
