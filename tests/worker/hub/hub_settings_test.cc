#include "worker/hub/hub_settings.h"

#include <cstdlib>

#include "tests/testing/fixtures.h"

namespace octet {
namespace {

TEST(HubSettings, FollowTheVariablesOfHuggingFace) {
  const testing::ScratchFolder home;
  for (const char* name :
       {"HF_TOKEN", "HF_TOKEN_PATH", "HUGGING_FACE_HUB_TOKEN", "HF_HOME", "HF_HUB_CACHE",
        "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "XDG_CACHE_HOME"}) {
    unsetenv(name);
  }
  setenv("HOME", home.path().c_str(), 1);
  EXPECT_EQ(HubSettings::FromEnvironment().cache, home.path() / ".cache/huggingface/hub");

  setenv("HF_HOME", "~/hf", 1);
  home.Write("hf/token", "from-file\n");
  HubSettings settings = HubSettings::FromEnvironment();
  EXPECT_EQ(settings.cache, home.path() / "hf/hub");
  EXPECT_EQ(settings.token, "from-file");
  EXPECT_FALSE(settings.offline);

  setenv("HF_HUB_CACHE", home.path().c_str(), 1);
  setenv("HF_TOKEN", "from-variable", 1);
  setenv("HF_HUB_OFFLINE", "True", 1);
  setenv("HF_ENDPOINT", "https://mirror.invalid/hf/", 1);
  settings = HubSettings::FromEnvironment();
  EXPECT_EQ(settings.cache, home.path());
  EXPECT_EQ(settings.token, "from-variable");
  EXPECT_EQ(settings.endpoint, "https://mirror.invalid/hf");
  EXPECT_TRUE(settings.offline);
}

}  // namespace
}  // namespace octet
