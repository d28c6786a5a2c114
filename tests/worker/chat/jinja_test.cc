#include <random>

#include "common/files.h"
#include "tests/testing/bytes.h"
#include "tests/testing/fixtures.h"
#include "worker/chat/jinja/json.h"
#include "worker/chat/jinja/template.h"
#include "worker/tokenizer/unicode.h"

namespace octet::jinja {
namespace {

using testing::Repeated;

Value Golden() {
  return *ParseJson(*ReadFile(testing::SourcePath("tests/worker/chat/golden/snippets.json")));
}

absl::StatusOr<Rendering> Render(std::string_view source,
                                 const Value& variables = Value::Dict({}, {})) {
  OCTET_ASSIGN_OR_RETURN(const Template parsed, Template::Parse(source));
  return parsed.Render(variables);
}

TEST(Jinja, RendersAsTransformersDoes) {
  const Value golden = Golden();
  ASSERT_GT(golden.Find("snippets")->items().size(), 30);
  for (const Value& pair : golden.Find("snippets")->items()) {
    const std::string_view source = pair.items()[0].text().bytes();
    const absl::StatusOr<Rendering> result = Render(source, *golden.Find("variables"));
    EXPECT_EQ(result.ok() ? std::string(result->text.bytes()) : result.status().ToString(),
              pair.items()[1].text().bytes())
        << source;
  }
}

// The expected text is Jinja 3.1's.
TEST(Jinja, TheTitleFilterAndTheMethodFindDifferentWords) {
  ASSERT_OK_AND_ASSIGN(const Rendering result, Render(R"({% set x = "it's a_b c-d (e) 1st <fG>" %})"
                                                      "{{ x | title }}|{{ x.title() }}"));
  EXPECT_EQ(result.text.bytes(), "It's A_b C-D (E) 1st <Fg>|It'S A_B C-D (E) 1St <Fg>");
}

TEST(Jinja, KeepsTheOriginOfBytesThroughStringOperations) {
  const Value variables = Value::Dict({Value::String("x")}, {Value::String(" a,b\" ", 7)});
  ASSERT_OK_AND_ASSIGN(
      const Rendering result,
      Render("<{{ (x | trim | upper).split(',') | join('+') | tojson }}>", variables));
  std::string origins;
  for (const Text::Run& run : result.text.runs())
    origins.resize(run.end, run.origin == 7 ? 'x' : '.');
  EXPECT_EQ(result.text.bytes(), R"(<"A+B\"">)");
  EXPECT_EQ(origins, "..x.xxx..");
}

TEST(Jinja, RefusesWhatItLacksByNameAndLine) {
  EXPECT_REFUSED(Render("a\n{% include 'x' %}"), "line 2", "`include`");
  EXPECT_REFUSED(Render("a\n\n{{ 1 | wordwrap }}"), "line 3", "filter `wordwrap`");
  EXPECT_REFUSED(Render("{{ 1 is prime }}"), "test `prime`");
  EXPECT_REFUSED(Render("{{ 'a'.zfill(3) }}"), "method `zfill`");
  EXPECT_REFUSED(Render("{{ [].append(3) }}"), "method `append`");
  EXPECT_REFUSED(Render("{{ lipsum() }}"), "`lipsum`");
  EXPECT_REFUSED(Render("{{ 1 | tojson(skipkeys=true) }}"), "`skipkeys`");
  EXPECT_REFUSED(Render("{{ a.b }}"), "`a`, which is undefined");
  EXPECT_REFUSED(Render("{% if a %}"), "`endif` is missing");
  EXPECT_REFUSED(Render("{{ raise_exception('no ' ~ 'system') }}"), "no system");
  EXPECT_REFUSED(Render("\xff"), "UTF-8");
}

TEST(Jinja, IsBoundedInTimeAndMemory) {
  const std::string doubling = "{% set n = namespace(v='ab') %}{% for i in range(60) %}";
  for (const std::string& source : std::vector<std::string>{
           "{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
           "{{ range(9999999999) }}", "{{ 'a' * 999999999999 }}",
           doubling + "{% set n.v = n.v + n.v %}{% endfor %}",
           doubling + "{% set n.v = [n.v, n.v] %}{% endfor %}{{ n.v | tojson }}",
           "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(40) }}"}) {
    EXPECT_REFUSED(Render(source), "too much time or memory") << source;
  }
}

TEST(Jinja, IsBoundedInDepth) {
  for (const std::string& source : std::vector<std::string>{
           "{{ " + Repeated("(", 9999) + "}}", "{{ " + Repeated("not ", 9999) + "}}",
           "{{ " + Repeated("-", 9999) + "}}", "{{ 1" + Repeated("+1", 9999) + "}}",
           "{{ a" + Repeated(".a", 9999) + "}}", Repeated("{% if 1 %}", 9999),
           "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
           "{% set n = namespace() %}{% for i in range(999) %}{% set n.v = [n.v] %}{% endfor %}"}) {
    EXPECT_REFUSED(Render(source), "too deeply") << source.substr(0, 30);
  }
  EXPECT_REFUSED(Render("{% set n = namespace() %}{% set n.v = n %}"), "namespace");
  EXPECT_REFUSED(ParseJson(Repeated("[", 9999)), "too deeply");
}

TEST(Jinja, GivesValidTextOrARefusalForSplicedTemplates) {
  const Value golden = Golden();
  const Value::Items& snippets = golden.Find("snippets")->items();
  // NOLINTNEXTLINE(bugprone-random-generator-seed): each run tries the same cases.
  std::mt19937 random(1);
  const auto draw = [&] { return snippets[random() % snippets.size()].items()[0].text().bytes(); };
  int rendered = 0;
  for (int i = 0; i < 5000; ++i) {
    std::string source(draw());
    const std::string_view other = draw();
    const size_t at = random() % source.size();
    const size_t from = random() % other.size();
    const size_t removed = random() % 8;
    source.replace(at, removed, other.substr(from, random() % 8));
    const absl::StatusOr<Rendering> result = Render(source, *golden.Find("variables"));
    rendered += result.ok();
    const std::string text(result.ok() ? result->text.bytes() : "");
    ASSERT_TRUE(result.ok() || IsInputError(result.status())) << source;
    ASSERT_EQ(ValidUtf8Length(text), text.size()) << source;
  }
  EXPECT_GT(rendered, 100);
}

}  // namespace
}  // namespace octet::jinja
