#include "worker/chat/jinja/interpreter.h"

#include <algorithm>
#include <map>
#include <utility>

#include "worker/chat/jinja/builtins.h"
#include "worker/chat/jinja/limits.h"
#include "worker/chat/jinja/print.h"

namespace octet::jinja {
namespace {

using Kind = Node::Kind;

// One pass of a loop, one call of a macro, or the template's top level.
struct Scope {
  const Scope* outer = nullptr;
  std::map<std::string_view, Value> variables;
};

enum class Flow { kNext, kBreak, kContinue };

class Interpreter {
 public:
  explicit Interpreter(const Value& variables) : variables_(&variables) {}

  Rendering Render(const Node& root) {
    try {
      Run(root, top_);
    } catch (Error& error) {
      error.line = line_;
      throw;
    }
    return std::move(result_);
  }

 private:
  // Counts a node's cost and depth. An error ends the rendering, so only Leave undoes it.
  void Enter(const Node& node) {
    line_ = node.line;
    Budget::Spend(kStepCost + node.name.size());
    if (++depth_ > 2 * kMaxDepth) Fail("macros call each other too deeply");
  }

  template <typename Result>
  Result Leave(Result result) {
    --depth_;
    return result;
  }

  Flow Run(const Node& node, Scope& scope) {
    Enter(node);
    return Leave(RunStatement(node, scope));
  }

  Value Evaluate(const Node& node, const Scope& scope) {
    Enter(node);
    return Leave(EvaluateExpression(node, scope));
  }

  Flow RunStatement(const Node& node, Scope& scope) {
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::kBlock:
        for (const Node& statement : parts) {
          if (const Flow flow = Run(statement, scope); flow != Flow::kNext) return flow;
        }
        return Flow::kNext;
      case Kind::kIf:
        for (size_t i = 0; i < parts.size(); i += 2) {
          if (Evaluate(parts[i], scope).is_true()) return Run(parts[i + 1], scope);
        }
        return Flow::kNext;
      case Kind::kFor:
        return RunLoop(node, scope);
      case Kind::kSet:
        Assign(parts[0], Evaluate(parts[1], scope), scope);
        return Flow::kNext;
      case Kind::kMacro:
        if (&scope != &top_) Fail("a macro inside a loop or a macro is not supported");
        macros_[node.name] = &node;
        scope.variables[node.name] = Value::Function(node.name);
        return Flow::kNext;
      case Kind::kBreak:
        return Flow::kBreak;
      case Kind::kContinue:
        return Flow::kContinue;
      default:
        out_->Append(ToText(Evaluate(parts[0], scope)));
        return Flow::kNext;
    }
  }

  Flow RunLoop(const Node& node, const Scope& scope) {
    const std::vector<Node>& parts = node.children;
    const Value all = Evaluate(parts[1], scope).AsList();
    Value::Items kept;
    for (const Value& item : all.items()) {
      Scope inner{&scope};
      Assign(parts[0], item, inner);
      if (Evaluate(parts[2], inner).is_true()) kept.push_back(item);
    }
    const Value list = Value::List(std::move(kept));
    for (int64_t i = 0; i < std::ssize(list.items()); ++i) {
      const Value& item = list.items()[i];
      Scope inner{&scope, {{"loop", Value::Loop(list, i)}}};
      Assign(parts[0], item, inner);
      const bool reports = !in_pass_ && out_ == &result_.text && item.origin() != kFromTemplate;
      const size_t begin = out_->size();
      if (reports) in_pass_ = true;
      const Flow flow = Run(parts[3], inner);
      if (reports) in_pass_ = false;
      if (reports && begin < out_->size()) {
        result_.passes.push_back({item.origin(), begin, out_->size()});
      }
      if (flow == Flow::kBreak) break;
    }
    Scope inner{&scope};
    return list.items().empty() ? Run(parts[4], inner) : Flow::kNext;
  }

  void Assign(const Node& target, const Value& value, Scope& scope) {
    Budget::Spend(kStepCost + target.name.size());
    if (target.kind == Kind::kVariable) {
      scope.variables[target.name] = value;
    } else if (target.kind == Kind::kAttribute) {
      Evaluate(target.children[0], scope).Assign(target.name, value);
    } else if (target.kind == Kind::kTuple) {
      const Value list = value.AsList();
      if (list.items().size() != target.children.size()) {
        Fail("cannot unpack ", list.items().size(), " values into ", target.children.size());
      }
      for (size_t i = 0; i < list.items().size(); ++i) {
        Assign(target.children[i], list.items()[i], scope);
      }
    } else {
      Fail("only names and a namespace's attributes can be set");
    }
  }

  Value EvaluateExpression(const Node& node, const Scope& scope) {
    const auto part = [&](size_t i) { return Evaluate(node.children[i], scope); };
    switch (node.kind) {
      case Kind::kLiteral:
        return node.literal;
      case Kind::kVariable:
        return LookUp(node.name, scope);
      case Kind::kCall:
        return Call(node, scope);
      case Kind::kCapture:
        return Capture(node.children[0], Scope{&scope});
      case Kind::kConditional:
        return part(part(0).is_true() ? 1 : 2);
      case Kind::kAnd:
      case Kind::kOr: {
        Value left = part(0);
        return left.is_true() == (node.kind == Kind::kOr) ? left : part(1);
      }
      case Kind::kFilter:
      case Kind::kTest: {
        const Value subject = part(0);
        const Arguments arguments = EvaluateArguments(node, 1, scope);
        if (node.kind == Kind::kFilter) return ApplyFilter(node.name, subject, arguments);
        return Value::Bool(ApplyTest(node.name, subject, arguments));
      }
      default:
        return Combine(node, EvaluateArguments(node, 0, scope).positional);
    }
  }

  // An expression that is a plain function of all its children.
  static Value Combine(const Node& node, Value::Items parts) {
    switch (node.kind) {
      case Kind::kList:
        return Value::List(std::move(parts));
      case Kind::kTuple:
        return Value::List(std::move(parts), Value::Kind::kTuple);
      case Kind::kDict:
        return MakeDict(parts);
      case Kind::kAttribute:
        return GetAttribute(parts[0], node.name);
      case Kind::kItem:
        return GetItem(parts[0], parts[1]);
      case Kind::kSlice:
        return GetSlice(parts[0], parts[1], parts[2], parts[3]);
      case Kind::kNot:
        return Value::Bool(!parts[0].is_true());
      default:
        return ApplyOperator(node.name, parts[0], parts[1]);
    }
  }

  Value LookUp(const std::string& name, const Scope& scope) const {
    for (const Scope* at = &scope; at != nullptr; at = at->outer) {
      Budget::Spend(2);
      if (const auto found = at->variables.find(name); found != at->variables.end()) {
        return found->second;
      }
    }
    if (const Value* given = variables_->Find(name)) return *given;
    return IsGlobalFunction(name) ? Value::Function(name) : Value::Undefined(name);
  }

  Arguments EvaluateArguments(const Node& node, size_t first, const Scope& scope) {
    Arguments arguments;
    arguments.positional.reserve(node.children.size() - first);
    for (const Node& child : std::span(node.children).subspan(first)) {
      if (child.kind == Kind::kKeyword) {
        Budget::Spend(child.name.size());
        arguments.named.emplace_back(child.name, Evaluate(child.children[0], scope));
      } else {
        arguments.positional.push_back(Evaluate(child, scope));
      }
    }
    return arguments;
  }

  Value Call(const Node& node, const Scope& scope) {
    const Node& callee = node.children[0];
    if (callee.kind == Kind::kAttribute) {
      const Value object = Evaluate(callee.children[0], scope);
      return CallMethod(object, callee.name, EvaluateArguments(node, 1, scope));
    }
    const Value function = Evaluate(callee, scope);
    if (!function.is(Value::Kind::kFunction)) Fail("cannot call ", function.Describe());
    Budget::Spend(function.text().size());
    const std::string name(function.text().bytes());
    const Arguments arguments = EvaluateArguments(node, 1, scope);
    const auto macro = macros_.find(name);
    if (macro == macros_.end()) return CallGlobalFunction(name, arguments);
    return CallMacro(*macro->second, arguments);
  }

  Value CallMacro(const Node& macro, const Arguments& arguments) {
    const auto parameters = std::span(macro.children).first(macro.children.size() - 1);
    Scope inner{&top_};
    std::string names = " ";
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Node& parameter = parameters[i];
      Budget::Spend((1 + arguments.named.size()) * (kStepCost + parameter.name.size()));
      Value value = arguments.Get(i, parameter.name, Evaluate(parameter.children[0], inner));
      inner.variables[parameter.name] = std::move(value);
      names += parameter.name + " ";
    }
    arguments.Check(macro.name, names);
    return Capture(macro.children.back(), std::move(inner));
  }

  Value Capture(const Node& block, Scope scope) {
    Text text;
    Text* const before = std::exchange(out_, &text);
    Run(block, scope);
    out_ = before;
    return Value::String(std::move(text));
  }

  const Value* variables_;
  Scope top_;
  std::map<std::string_view, const Node*> macros_;
  Rendering result_;
  Text* out_ = &result_.text;
  bool in_pass_ = false;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

Rendering Interpret(const Node& root, const Value& variables) {
  return Interpreter(variables).Render(root);
}

}  // namespace octet::jinja
