#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "worker/chat/jinja/value.h"

namespace octet::jinja {

// A comment lists a kind's children, after its `name` if it has one.
struct Node {
  enum class Kind {
    kLiteral,
    kVariable,     // name
    kList,         // items
    kTuple,        // items
    kDict,         // key, item, key, ...
    kAttribute,    // name; object
    kItem,         // object, key
    kSlice,        // object, start, stop, step
    kCall,         // function, arguments
    kFilter,       // name; subject, arguments
    kTest,         // name; subject, arguments
    kKeyword,      // name; argument
    kNot,          // operand
    kAnd,          // left, right
    kOr,           // left, right
    kOperator,     // name; left, right
    kConditional,  // condition, value if true, value if false
    kCapture,      // block

    kBlock,   // statements
    kOutput,  // expression
    kIf,      // condition, block, condition, block, ...
    kFor,     // target, sequence, condition, block, block if there are no items
    kSet,     // target, expression
    kMacro,   // name; a keyword with its default for each parameter, block
    kBreak,
    kContinue,
  };

  Kind kind = Kind::kLiteral;
  int line = 0;
  // The longest path to a leaf, at most kMaxDepth.
  int height = 1;
  std::string name;
  Value literal;
  std::vector<Node> children;
};

// The kBlock of a whole template.
Node Parse(std::string_view source);

}  // namespace octet::jinja
