#include "runtime/cache.h"

#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <map>

#include "base/parallel.h"
#include "base/support.h"

namespace ingot::testing {
namespace {

/// Each test starts with only INGOT_CACHE_DIR set, to a folder that does not exist yet.
class Cache : public ::testing::Test {
 protected:
  void SetUp() override {
    for (const char* name : {"INGOT_CACHE_DIR", "XDG_CACHE_HOME", "HOME"}) {
      const char* value = std::getenv(name);
      saved_[name] = value != nullptr ? std::optional<std::string>(value) : std::nullopt;
      unsetenv(name);
    }
    set("INGOT_CACHE_DIR", scratch / "new/cache");
  }

  void TearDown() override {
    for (const auto& [name, value] : saved_) value ? set(name, *value) : static_cast<void>(unsetenv(name.c_str()));
  }

  static void set(const std::string& name, const std::string& value) { setenv(name.c_str(), value.c_str(), 1); }

  std::shared_ptr<plan::Store> open(runtime::StoredEntries known = {}) {
    return runtime::open_store(std::move(known),
                               Log([this](LogLevel, std::string_view message) { warnings.emplace_back(message); }));
  }

  std::vector<std::string> files() const { return paths_matching(scratch / "new/cache/entries-1/*"); }

  void expect_one_warning(std::string_view cause) {
    const auto store = open();
    EXPECT_EQ(store->get("one"), std::nullopt);
    EXPECT_TRUE(warnings.empty());
    store->put("one", "1");
    store->put("two", "2");
    EXPECT_EQ(store->get("one"), "1");
    ASSERT_EQ(warnings.size(), 1);
    EXPECT_NE(warnings[0].find(cause), std::string::npos) << warnings[0];
    EXPECT_NE(warnings[0].find("set INGOT_CACHE_DIR"), std::string::npos) << warnings[0];
  }

  Scratch scratch;
  std::vector<std::string> warnings;

 private:
  std::map<std::string, std::optional<std::string>> saved_;
};

TEST_F(Cache, FindsItsFolder) {
  set("INGOT_CACHE_DIR", "");
  EXPECT_EQ(runtime::cache_folder(), "");
  set("HOME", "/home/user");
  set("XDG_CACHE_HOME", "relative");
  EXPECT_EQ(runtime::cache_folder(), "/home/user/.cache/ingot");
  set("XDG_CACHE_HOME", "/shared");
  EXPECT_EQ(runtime::cache_folder(), "/shared/ingot");
  set("INGOT_CACHE_DIR", "chosen");
  EXPECT_EQ(runtime::cache_folder(), "chosen");
}

TEST_F(Cache, KeepsEntriesForLaterStores) {
  const std::string binary("a\n\0b", 4);
  open()->put("../any key", binary);
  open()->put("empty", "");
  EXPECT_EQ(open()->get("../any key"), binary);
  EXPECT_EQ(open()->get("empty"), "");
  EXPECT_EQ(open()->get("other"), std::nullopt);
  EXPECT_EQ(files().size(), 2);
  EXPECT_TRUE(warnings.empty());
  struct stat status{};
  ASSERT_EQ(stat(runtime::cache_folder().c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & (S_IRWXG | S_IRWXO), 0);
}

TEST_F(Cache, PrefersWhatItKnowsAndHasUsed) {
  open()->put("key", "first");
  EXPECT_EQ(open({{"key", "known"}})->get("key"), "known");
  const auto store = open();
  EXPECT_EQ(store->get("key"), "first");
  open()->put("key", "second");
  EXPECT_EQ(store->get("key"), "first");
  EXPECT_EQ(open()->get("key"), "second");
}

TEST_F(Cache, ReplacesAKnownAnswerThatHasGoneStale) {
  const auto store = open({{"key", "stale"}});
  store->put("key", "fresh");
  EXPECT_EQ(store->get("key"), "fresh");
}

TEST_F(Cache, DropsWhatWasUsedLeastRecently) {
  runtime::CacheFolder folder(runtime::cache_folder(), 3500);
  const std::string value(1000, 'x');
  for (const char* key : {"read again", "unread", "third"}) folder.write(key, value);
  // The clock that stamps files is coarse.
  for (const std::string& file : files()) {
    std::filesystem::last_write_time(file, std::filesystem::last_write_time(file) - std::chrono::hours(1));
  }
  ASSERT_TRUE(folder.read("read again") && folder.read("third"));
  folder.write("fourth", value);
  folder.write("too large", std::string(4000, 'x'));
  for (const char* key : {"read again", "third", "fourth"}) EXPECT_EQ(folder.read(key), value) << key;
  EXPECT_EQ(folder.usage().entries, 3);
}

TEST_F(Cache, MissesADamagedEntryAndReplacesIt) {
  open()->put("key", "value");
  const std::string path = files().at(0);
  const std::string whole = read_file(path);
  for (std::size_t index = 0; index < whole.size(); ++index) {
    std::string changed = whole;
    changed[index] ^= 1;
    for (const std::string& damaged : {changed, whole.substr(0, index)}) {
      unlink(path.c_str());
      write_file(path, damaged);
      EXPECT_EQ(open()->get("key"), std::nullopt) << index;
    }
  }
  open()->put("key", "again");
  EXPECT_EQ(open()->get("key"), "again");
}

TEST_F(Cache, DoesNotTakeOneEntryForAnother) {
  open()->put("one", "1");
  open()->put("two", "2");
  const std::vector<std::string> paths = files();
  const std::string first = read_file(paths.at(0));
  write_file(paths[0], read_file(paths.at(1)));
  write_file(paths[1], first);
  EXPECT_EQ(open()->get("one"), std::nullopt);
}

TEST_F(Cache, WarnsOnceWithNoHome) {
  unsetenv("INGOT_CACHE_DIR");
  expect_one_warning("HOME is set");
}

// Permissions do not stop root, but a file in the way stops everyone.
TEST_F(Cache, WarnsOnceIfItCannotWrite) {
  write_file(scratch / "new", "");
  expect_one_warning(scratch / "new/cache");
}

TEST_F(Cache, ServesSeveralThreads) {
  const auto store = open();
  parallel_for(200, [&](std::size_t index) {
    const std::string key = std::to_string(index / 4);
    if (!store->get(key)) store->put(key, key);
    EXPECT_EQ(store->get(key), key);
  });
  EXPECT_EQ(files().size(), 50);
}

TEST_F(Cache, ServesProcessesThatStartColdTogether) {
  const auto sees_only_whole_entries = [&](char filling) {
    for (const char* key : {"a", "b", "c", "a", "b", "c"}) {
      open()->put(key, std::string(50000, filling));
      const std::optional<std::string> value = open()->get(key);
      if (!value || *value != std::string(50000, value->front())) return false;
    }
    return warnings.empty();
  };
  std::vector<pid_t> children;
  for (char filling = 'a'; filling < 'i'; ++filling) {
    children.push_back(fork());
    if (children.back() == 0) _exit(sees_only_whole_entries(filling) ? 0 : 1);
    ASSERT_GT(children.back(), 0);
  }
  for (const pid_t child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  EXPECT_EQ(files().size(), 3);
}

}  // namespace
}  // namespace ingot::testing
