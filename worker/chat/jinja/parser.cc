#include <algorithm>
#include <utility>

#include "worker/chat/jinja/expression_parser.h"
#include "worker/chat/jinja/syntax.h"

namespace octet::jinja {
namespace {

using Kind = Node::Kind;

class StatementParser {
 public:
  explicit StatementParser(std::string_view source) : in_(Lex(source)) {}

  // Stops at the name of a tag in `ends`, or with none at the template's end.
  Node Block(const std::vector<std::string_view>& ends) {
    const ExpressionParser::Nesting nesting(in_);
    Node block = in_.Make(Kind::kBlock, "");
    while (in_.Peek().kind != Token::Kind::kEnd) {
      if (in_.Peek().kind == Token::Kind::kText) {
        in_.Adopt(block, in_.Make(Kind::kOutput, "", in_.Literal(Value::String(in_.Take().text))));
      } else if (in_.Skip("{{")) {
        in_.Adopt(block, in_.Make(Kind::kOutput, "", in_.Tuple(&ExpressionParser::Expression)));
        in_.Expect("}}");
      } else {
        in_.Expect("{%");
        if (std::ranges::any_of(ends, [&](std::string_view end) { return in_.At(end); })) {
          return block;
        }
        in_.Adopt(block, Statement());
        in_.Expect("%}");
      }
    }
    if (!ends.empty()) in_.Stop("`" + std::string(ends.back()) + "` is missing");
    return block;
  }

 private:
  Node Statement() {
    const int line = in_.Peek().line;
    Node node = Tag(in_.Name());
    node.line = line;
    return node;
  }

  Node Tag(const std::string& tag) {
    if (tag == "if") return If();
    if (tag == "for") return For();
    if (tag == "set") return Set();
    if (tag == "macro") return Macro();
    if (tag == "generation") return BodyUntil("endgeneration");
    if (tag == "break" || tag == "continue") {
      if (!in_loop_) in_.Stop("`" + tag + "` is outside a loop");
      return in_.Make(tag == "break" ? Kind::kBreak : Kind::kContinue, "");
    }
    const bool closes = tag.starts_with("end") || tag == "else" || tag == "elif";
    in_.Stop("the tag `" + tag + (closes ? "` is out of place" : "` is not supported"));
  }

  Node Body(const std::vector<std::string_view>& ends) {
    in_.Expect("%}");
    return Block(ends);
  }

  Node BodyUntil(std::string_view end) {
    Node body = Body({end});
    in_.Expect(end);
    return body;
  }

  // A body whose output is a value, which `break` cannot leave.
  Node CapturedBody(std::string_view end) {
    const bool in_loop = std::exchange(in_loop_, false);
    Node body = BodyUntil(end);
    in_loop_ = in_loop;
    return body;
  }

  Node If() {
    Node node = in_.Make(Kind::kIf, "");
    do {
      in_.Adopt(node, in_.Tuple(&ExpressionParser::Or));
      in_.Adopt(node, Body({"elif", "else", "endif"}));
    } while (in_.Skip("elif"));
    if (in_.Skip("else")) {
      in_.Adopt(node, in_.Literal(Value::Bool(true)));
      in_.Adopt(node, Body({"endif"}));
    }
    in_.Expect("endif");
    return node;
  }

  Node For() {
    Node node = in_.Make(Kind::kFor, "", in_.Tuple(&ExpressionParser::Primary));
    in_.Expect("in");
    in_.Adopt(node, in_.Tuple(&ExpressionParser::Or));
    in_.Adopt(node, in_.Skip("if") ? in_.Expression() : in_.Literal(Value::Bool(true)));
    if (in_.At("recursive")) in_.Stop("a `recursive` loop is not supported");
    const bool in_loop = std::exchange(in_loop_, true);
    in_.Adopt(node, Body({"else", "endfor"}));
    in_loop_ = in_loop;
    in_.Adopt(node, in_.Skip("else") ? Body({"endfor"}) : in_.Make(Kind::kBlock, ""));
    in_.Expect("endfor");
    return node;
  }

  Node Set() {
    Node node = in_.Make(Kind::kSet, "", in_.Postfix(in_.Tuple(&ExpressionParser::Primary)));
    if (in_.At("|")) in_.Stop("a filter on a `set` block is not supported");
    in_.Adopt(node, in_.Skip("=") ? in_.Tuple(&ExpressionParser::Expression)
                                  : in_.Make(Kind::kCapture, "", CapturedBody("endset")));
    return node;
  }

  Node Macro() {
    Node node = in_.Make(Kind::kMacro, in_.Name());
    in_.Expect("(");
    while (!in_.Skip(")")) {
      const std::string name = in_.Name();
      Node otherwise = in_.Skip("=") ? in_.Expression() : in_.Literal(Value::Undefined(name));
      in_.Adopt(node, in_.Make(Kind::kKeyword, name, std::move(otherwise)));
      if (!in_.At(")")) in_.Expect(",");
    }
    in_.Adopt(node, CapturedBody("endmacro"));
    return node;
  }

  ExpressionParser in_;
  bool in_loop_ = false;
};

}  // namespace

Node Parse(std::string_view source) { return StatementParser(source).Block({}); }

}  // namespace octet::jinja
