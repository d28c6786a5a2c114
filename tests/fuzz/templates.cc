#include "tests/fuzz/target.h"
#include "worker/chat/jinja/json.h"
#include "worker/chat/jinja/template.h"

namespace octet::fuzz {
namespace {

constexpr std::string_view kVariables = R"({"bos_token": "<s>", "add_generation_prompt": false,
  "tools": [{"name": "f", "parameters": {"x": 1.5, "y": null}}],
  "messages": [{"role": "system", "content": " caf\u00e9\n"}, {"role": "user", "content": "a b"},
    {"role": "assistant", "content": "<think>x</think>y", "tool_calls": [{"n": -3}]}]})";

absl::Status Parse(std::string_view bytes, const std::filesystem::path& /*scratch*/) {
  static const jinja::Value variables = *jinja::ParseJson(kVariables);
  OCTET_ASSIGN_OR_RETURN(const jinja::Template parsed, jinja::Template::Parse(bytes));
  OCTET_ASSIGN_OR_RETURN(const jinja::Rendering first, parsed.Render(variables));
  const absl::StatusOr<jinja::Rendering> second = parsed.Render(variables);
  return Holds(second.ok() && second->passes.size() == first.passes.size(),
               "a rendering leaves nothing behind for the next");
}

}  // namespace

Target Templates() {
  return {{R"({{ bos_token }}{% for m in messages[1:] if m.role != 'x' %}
{%- if loop.first and not add_generation_prompt %}[{% elif m['role'] in ('user', 'a') %}|{% else %}]{% endif -%}
{{ m.role | upper ~ ': ' + m.content | trim }}{# note #}{{ loop.index0 % 2 }}{% endfor %})",
           R"({% set ns = namespace(n=0) %}{% for m in messages[::-1] %}{% set ns.n = ns.n + 1 %}
{{ m.content.split('</think>')[-1].lstrip('\n') if m.tool_calls is defined else m | length }}
{% endfor %}{{ tools | tojson(indent=2) }}{{ ns.n * 2 - 1 }})",
           R"({% macro show(x, y=1) %}{{ x | string }}{{ y }}{% endmacro %}
{% for k, v in tools[0].items() %}{{ show(v) }}{% if k.startswith('p') %}{% break %}{% endif %}{% endfor %}
{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | list | join(', ') }}
{% for i in range(3) %}{{ {'a': [i, none, true]} }}{{ 'ab' * i }}{% endfor %}{{ z | default('x') | replace('x', 'y') }})"},
          Parse};
}

}  // namespace octet::fuzz
