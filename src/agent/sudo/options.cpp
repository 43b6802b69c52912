#include "agent/sudo/options.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"

namespace cloche::agent::sudo {
namespace {

using Action = Options::Action;

constexpr std::string_view kLettersWithValue = "uDp";
constexpr auto kLongNames = std::to_array<std::pair<std::string_view, char>>({{"askpass", 'A'},
                                                                              {"chdir", 'D'},
                                                                              {"help", 'h'},
                                                                              {"list", 'l'},
                                                                              {"login", 'i'},
                                                                              {"non-interactive", 'n'},
                                                                              {"preserve-env", 'E'},
                                                                              {"prompt", 'p'},
                                                                              {"remove-timestamp", 'K'},
                                                                              {"reset-timestamp", 'k'},
                                                                              {"set-home", 'H'},
                                                                              {"shell", 's'},
                                                                              {"stdin", 'S'},
                                                                              {"user", 'u'},
                                                                              {"validate", 'v'},
                                                                              {"version", 'V'}});

[[noreturn]] void Refuse(const std::string& message) { throw Error(Code::kInvalidArgument, message); }

class Parser {
 public:
  explicit Parser(std::span<const std::string> arguments) : rest_(arguments) {}

  Options Parse() {
    while (!rest_.empty() && TakeOptionOrAssignment()) {
    }
    options_.command.assign(rest_.begin(), rest_.end());
    if (options_.login && options_.shell) Refuse("-i and -s exclude each other");
    const bool has_work = !options_.command.empty() || options_.login || options_.shell;
    if (options_.action == Action::kForget && has_work) options_.action = Action::kRun;
    if (options_.action == Action::kRun && !has_work) Refuse("a command is required");
    return options_;
  }

 private:
  std::string_view Take() {
    if (rest_.empty()) Refuse("an option lacks its value");
    return std::exchange(rest_, rest_.subspan(1)).front();
  }

  // False at the command.
  bool TakeOptionOrAssignment() {
    const std::string& word = rest_.front();
    const std::size_t sign = word.find('=');
    const bool is_option = word.size() > 1 && word.starts_with('-');
    if (!is_option && (sign == 0 || sign == std::string::npos || word.find('/') < sign)) return false;
    Take();
    if (word == "--") return false;
    if (word.starts_with("--")) {
      LongOption(word, sign);
    } else if (is_option) {
      Letters(std::string_view(word).substr(1));
    } else {
      options_.assignments[word.substr(0, sign)] = word.substr(sign + 1);
    }
    return true;
  }

  void LongOption(std::string_view word, std::size_t sign) {
    const auto* known =
        std::ranges::find(kLongNames, word.substr(2, sign - 2), [](const auto& each) { return each.first; });
    if (known == kLongNames.end()) Refuse("the option " + Quoted(word) + " is not supported in this sandbox");
    if (sign != std::string_view::npos) {
      Apply(known->second, word.substr(sign + 1));
    } else {
      Apply(known->second, kLettersWithValue.contains(known->second) ? Take() : "");
    }
  }

  void Letters(std::string_view letters) {
    for (; !letters.empty() && !kLettersWithValue.contains(letters.front()); letters.remove_prefix(1)) {
      Apply(letters.front(), "");
    }
    if (!letters.empty()) Apply(letters.front(), letters.size() > 1 ? letters.substr(1) : Take());
  }

  void Apply(char letter, std::string_view value) {
    // These concern only the password.
    if (std::string_view("ASnp").contains(letter)) return;
    switch (letter) {
      case 'u':
        options_.user = value;
        break;
      case 'D':
        options_.directory = value;
        break;
      case 'E':
        options_.keep_environment = options_.keep_environment || value.empty();
        for (const std::string_view name : Split(value, ',')) options_.kept_variables.emplace_back(name);
        break;
      case 'H':
        options_.set_home = true;
        break;
      case 'i':
        options_.login = true;
        break;
      case 's':
        options_.shell = true;
        break;
      case 'k':
      case 'K':
        options_.action = Action::kForget;
        break;
      case 'v':
        options_.action = Action::kValidate;
        break;
      case 'l':
        options_.action = Action::kList;
        break;
      case 'h':
        options_.action = Action::kHelp;
        break;
      case 'V':
        options_.action = Action::kVersion;
        break;
      default:
        Refuse("the option " + Quoted(std::string{'-', letter}) + " is not supported in this sandbox");
    }
  }

  std::span<const std::string> rest_;
  Options options_;
};

}  // namespace

Options ParseOptions(std::span<const std::string> arguments) { return Parser(arguments).Parse(); }

std::string ShellLine(std::span<const std::string> command) {
  std::string line;
  for (const std::string& word : command) {
    line += line.empty() ? "\"" : " \"";
    for (const char letter : word) {
      if (letter == '"' || letter == '\\' || letter == '`') line += '\\';
      line += letter;
    }
    line += '"';
  }
  return line;
}

}  // namespace cloche::agent::sudo
