#pragma once

#include "worker/chat/jinja/syntax.h"
#include "worker/chat/jinja/template.h"

namespace octet::jinja {

// Runs a template's syntax tree with a dict of variables.
Rendering Interpret(const Node& root, const Value& variables);

}  // namespace octet::jinja
