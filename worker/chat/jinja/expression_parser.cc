#include "worker/chat/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/numbers.h"
#include "worker/chat/jinja/limits.h"

namespace octet::jinja {
namespace {

using Kind = Node::Kind;

// From the loosest to the tightest.
constexpr std::array<std::array<std::string_view, 4>, 4> kArithmetic = {
    {{"+", "-"}, {"~"}, {"*", "/", "//", "%"}, {"**"}}};

}  // namespace

ExpressionParser::Nesting::Nesting(ExpressionParser& parser) : depth_(&parser.depth_) {
  if (++*depth_ > kMaxDepth / 2) parser.Stop("the template is nested too deeply");
}

const Token& ExpressionParser::Peek(size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::Take() {
  const Token& token = Peek();
  ++next_;
  return token;
}

bool ExpressionParser::At(std::string_view text, size_t ahead) const {
  const Token& token = Peek(ahead);
  return (token.kind == Token::Kind::kName || token.kind == Token::Kind::kSymbol) &&
         token.text == text;
}

bool ExpressionParser::Skip(std::string_view text) {
  if (!At(text)) return false;
  ++next_;
  return true;
}

void ExpressionParser::Expect(std::string_view text) {
  if (!Skip(text)) Unexpected("`" + std::string(text) + "`");
}

std::string ExpressionParser::Name() {
  if (Peek().kind != Token::Kind::kName) Unexpected("a name");
  return Take().text;
}

void ExpressionParser::Stop(const std::string& message) const { throw Error{message, Peek().line}; }

void ExpressionParser::Unexpected(const std::string& wanted) const {
  const Token& token = Peek();
  const bool is_text = token.kind == Token::Kind::kText || token.kind == Token::Kind::kString;
  Stop("expected " + wanted + ", not " +
       (token.kind == Token::Kind::kEnd ? "the end"
        : is_text                       ? "text"
                                        : "`" + token.text + "`"));
}

Node ExpressionParser::Literal(Value value) const {
  return {.line = Peek().line, .literal = std::move(value)};
}

void ExpressionParser::Adopt(Node& parent, Node child) const {
  parent.height = std::max(parent.height, child.height + 1);
  if (parent.height > kMaxDepth) Stop("the template is nested too deeply");
  parent.children.push_back(std::move(child));
}

Node ExpressionParser::Tuple(Node (ExpressionParser::*read)()) {
  Node first = (this->*read)();
  if (!At(",")) return first;
  Node tuple = Make(Kind::kTuple, "", std::move(first));
  while (Skip(",") && !At(")")) Adopt(tuple, (this->*read)());
  return tuple;
}

Node ExpressionParser::Expression() {
  const Nesting nesting(*this);
  Node node = Or();
  while (Skip("if")) {
    Node condition = Or();
    Node otherwise = Skip("else") ? Expression() : Literal({});
    node =
        Make(Kind::kConditional, "", std::move(condition), std::move(node), std::move(otherwise));
  }
  return node;
}

Node ExpressionParser::Or() {
  Node node = And();
  while (Skip("or")) node = Make(Kind::kOr, "", std::move(node), And());
  return node;
}

Node ExpressionParser::And() {
  Node node = Not();
  while (Skip("and")) node = Make(Kind::kAnd, "", std::move(node), Not());
  return node;
}

Node ExpressionParser::Not() {
  if (!Skip("not")) return Comparison();
  const Nesting nesting(*this);
  return Make(Kind::kNot, "", Not());
}

std::string ExpressionParser::ComparisonOperator() {
  for (const char* name : {"==", "!=", "<", "<=", ">", ">=", "in"}) {
    if (Skip(name)) return name;
  }
  if (!At("not") || !At("in", 1)) return "";
  next_ += 2;
  return "not in";
}

Node ExpressionParser::Comparison() {
  Node left = Arithmetic(0);
  std::string name = ComparisonOperator();
  if (name.empty()) return left;
  Node node = Make(Kind::kOperator, name, std::move(left), Arithmetic(0));
  if (!ComparisonOperator().empty()) Stop("a chain of comparisons is not supported");
  return node;
}

Node ExpressionParser::Arithmetic(size_t level) {
  if (level == kArithmetic.size()) return Filters(Unary());
  Node node = Arithmetic(level + 1);
  while (std::ranges::any_of(kArithmetic[level], [&](std::string_view s) { return At(s); })) {
    const std::string& name = Take().text;
    node = Make(Kind::kOperator, name, std::move(node), Arithmetic(level + 1));
  }
  return node;
}

Node ExpressionParser::Unary() {
  if (!At("-") && !At("+")) return Postfix(Primary());
  const Nesting nesting(*this);
  const std::string& sign = Take().text;
  return Make(Kind::kOperator, sign, Literal(Value::Integer(0)), Unary());
}

Node ExpressionParser::Number() {
  const std::string& text = Take().text;
  if (int64_t integer = 0; absl::SimpleAtoi(text, &integer)) {
    return Literal(Value::Integer(integer));
  }
  double number = 0;
  if (text.find_first_of(".eE") == std::string::npos || !absl::SimpleAtod(text, &number) ||
      !std::isfinite(number)) {
    Stop("a number is too large");
  }
  return Literal(Value::Float(number));
}

Node ExpressionParser::Primary() {
  if (Peek().kind == Token::Kind::kNumber) return Number();
  if (Peek().kind == Token::Kind::kString) {
    std::string text;
    while (Peek().kind == Token::Kind::kString) text += Take().text;
    return Literal(Value::String(text));
  }
  if (Skip("true") || Skip("True")) return Literal(Value::Bool(true));
  if (Skip("false") || Skip("False")) return Literal(Value::Bool(false));
  if (Skip("none") || Skip("None")) return Literal(Value::None());
  if (Peek().kind == Token::Kind::kName) return Make(Kind::kVariable, Name());
  if (Skip("[")) return Items(Make(Kind::kList, ""), "]");
  if (Skip("{")) return Items(Make(Kind::kDict, ""), "}");
  if (!Skip("(")) Unexpected("a value");
  Node node = At(")") ? Make(Kind::kTuple, "") : Tuple(&ExpressionParser::Expression);
  Expect(")");
  return node;
}

// The items of a list or dict, or the arguments of a call.
Node ExpressionParser::Items(Node node, std::string_view closing) {
  while (!Skip(closing)) {
    if (closing == ")" && At("=", 1)) {
      const std::string keyword = Name();
      Expect("=");
      Adopt(node, Make(Kind::kKeyword, keyword, Expression()));
    } else {
      Adopt(node, Expression());
    }
    if (node.kind == Kind::kDict) {
      Expect(":");
      Adopt(node, Expression());
    }
    if (!At(closing)) Expect(",");
  }
  return node;
}

Node ExpressionParser::Postfix(Node subject) {
  while (true) {
    if (Skip(".")) {
      subject = Peek().kind == Token::Kind::kNumber
                    ? Make(Kind::kItem, "", std::move(subject), Number())
                    : Make(Kind::kAttribute, Name(), std::move(subject));
    } else if (Skip("[")) {
      subject = Subscript(std::move(subject));
      Expect("]");
    } else if (Skip("(")) {
      subject = Items(Make(Kind::kCall, "", std::move(subject)), ")");
    } else {
      return subject;
    }
  }
}

Node ExpressionParser::Subscript(Node subject) {
  const auto bound = [&] { return At(":") || At("]") ? Literal(Value::None()) : Expression(); };
  Node start = At(":") ? bound() : Expression();
  if (!Skip(":")) return Make(Kind::kItem, "", std::move(subject), std::move(start));
  Node slice = Make(Kind::kSlice, "", std::move(subject), std::move(start), bound());
  Skip(":");
  Adopt(slice, bound());
  return slice;
}

Node ExpressionParser::Filters(Node subject) {
  while (true) {
    if (Skip("|")) {
      subject = Make(Kind::kFilter, Name(), std::move(subject));
      if (Skip("(")) subject = Items(std::move(subject), ")");
    } else if (Skip("is")) {
      subject = Test(std::move(subject));
    } else {
      return subject;
    }
  }
}

Node ExpressionParser::Test(Node subject) {
  const bool negated = Skip("not");
  Node test = Make(Kind::kTest, Name(), std::move(subject));
  if (Skip("(")) {
    test = Items(std::move(test), ")");
  } else if ((Peek().kind != Token::Kind::kSymbol || At("[") || At("{")) && !At("else") &&
             !At("or") && !At("and")) {
    Adopt(test, Postfix(Primary()));
  }
  if (negated) return Make(Kind::kNot, "", std::move(test));
  return test;
}

}  // namespace octet::jinja
