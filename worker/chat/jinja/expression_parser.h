#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "worker/chat/jinja/lexer.h"
#include "worker/chat/jinja/syntax.h"

namespace octet::jinja {

// A cursor over tokens that reads Jinja's expressions.
class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  Node Expression();
  // With no `if`, which in `for` and `if` tags is not the expression's.
  Node Or();
  // One of `read`, or a tuple of several with commas between them.
  Node Tuple(Node (ExpressionParser::*read)());
  Node Primary();
  Node Postfix(Node subject);
  Node Filters(Node subject);

  const Token& Peek(size_t ahead = 0) const;
  const Token& Take();
  // Whether the token is this name or symbol.
  bool At(std::string_view text, size_t ahead = 0) const;
  bool Skip(std::string_view text);
  void Expect(std::string_view text);
  std::string Name();
  [[noreturn]] void Stop(const std::string& message) const;

  Node Literal(Value value) const;
  void Adopt(Node& parent, Node child) const;
  template <typename... Nodes>
  Node Make(Node::Kind kind, const std::string& name, Nodes... children) const {
    Node node{.kind = kind, .line = Peek().line, .name = name};
    (Adopt(node, std::move(children)), ...);
    return node;
  }

  // Bounds the parser's own recursion.
  class Nesting {
   public:
    explicit Nesting(ExpressionParser& parser);
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --*depth_; }

   private:
    int* depth_;
  };

 private:
  Node And();
  Node Not();
  Node Comparison();
  Node Arithmetic(size_t level);
  Node Unary();
  Node Number();
  Node Subscript(Node subject);
  Node Test(Node subject);
  Node Items(Node node, std::string_view closing);
  std::string ComparisonOperator();
  [[noreturn]] void Unexpected(const std::string& wanted) const;

  std::vector<Token> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace octet::jinja
