#pragma once

#include "weft/detail/support/text.hpp"
#include "weft/pass/explain.hpp"

namespace weft::inline v1 {
namespace detail {

/// Returns a remark's text without its counts, estimates, value names and source locations, so that similar remarks
/// compare equal.
inline std::string normalised_remark(std::string_view text) {
  std::string out;
  for (std::size_t at = 0; at < text.size();) {
    const char c = text[at];
    const auto skip = [&](auto belongs) {
      for (++at; at < text.size() && belongs(text[at]);) ++at;
    };
    if (text.substr(at).starts_with("%\"")) {
      for (at += 2; at < text.size() && text[at] != '"';) at += text[at] == '\\' ? 2 : 1;
      ++at;
      out += '%';
    } else if (c == '%') {
      skip(is_word_char);
      out += '%';
    } else if (text.substr(at).starts_with(" (")) {
      at = std::min(text.find(')', at), text.size() - 1) + 1;
    } else if (is_digit(c) && (at == 0 || !is_word_char(text[at - 1]))) {
      skip([](char next) { return is_digit(next) || next == '.'; });
      out += '#';
    } else {
      out += text[at++];
    }
  }
  return out;
}

/// Replaces each index in a module's path with a star, so that "towers.12.fc" becomes "towers.*.fc".
inline std::string without_indices(std::string_view module) {
  std::string out;
  for (std::size_t at = 0; at < module.size(); ++at) {
    const std::size_t end = std::min(module.find('.', at), module.size());
    const std::string_view part = module.substr(at, end - at);
    out.append(at > 0 ? "." : "").append(!part.empty() && std::ranges::all_of(part, is_digit) ? "*" : part);
    at = end;
  }
  return out;
}

/// Similar remarks, which are printed as the first remark, a count, and a few distinct source locations.
class RemarkGroup {
 public:
  explicit RemarkGroup(const Remark& first) : first_(&first) {}

  void add(const Remark& remark) {
    ++count_;
    is_uniform_ &= remark.subject == first_->subject && remark.message == first_->message;
    if (remark.location.empty()) return;
    const Source& source = remark.location[0];
    const Source pattern{source.file, source.line, without_indices(source.module)};
    const auto [entry, is_new] = source_index_.try_emplace(to_string(pattern), sources_.size());
    if (is_new) sources_.push_back(source);
    if (sources_[entry->second] != source) sources_[entry->second] = pattern;
  }

  std::vector<std::string> lines() const {
    constexpr std::size_t max_sources = 3;
    const auto& [pass, rewritten, subject, message, location] = *first_;
    std::vector<std::string> out{fmt::format("{}: {} {}{}", pass, subject, rewritten ? "" : "stayed: ", message)};
    if (count_ > 1) out[0] += fmt::format(" ({} times{})", count_, is_uniform_ ? "" : ", counting similar remarks");
    for (std::size_t i = 0; i < std::min(sources_.size(), max_sources); ++i)
      out.push_back("    at " + to_string(sources_[i]));
    if (sources_.size() > max_sources) out.back() += fmt::format(", and {} more", sources_.size() - max_sources);
    return out;
  }

 private:
  const Remark* first_;
  std::size_t count_ = 0;
  bool is_uniform_ = true;
  std::vector<Source> sources_;
  std::map<std::string, std::size_t> source_index_;
};

}  // namespace detail

WEFT_INLINE std::vector<std::string> explain(const Report& report) {
  std::vector<detail::RemarkGroup> groups;
  std::map<std::tuple<std::string_view, bool, std::string, std::string>, std::size_t> group_of;
  for (const Remark& remark : report.remarks) {
    const auto [entry, is_new] =
        group_of.try_emplace({remark.pass, remark.rewritten, detail::normalised_remark(remark.subject),
                              detail::normalised_remark(remark.message)},
                             groups.size());
    if (is_new) groups.emplace_back(remark);
    groups[entry->second].add(remark);
  }
  std::vector<std::string> lines;
  for (const detail::RemarkGroup& group : groups) std::ranges::move(group.lines(), std::back_inserter(lines));
  constexpr std::size_t max_listed = 12;
  if (!report.left_apart.empty()) lines.emplace_back("Parallel work that was left apart, largest first:");
  for (const Remark& work : std::span(report.left_apart).first(std::min(report.left_apart.size(), max_listed))) {
    lines.push_back(fmt::format("  {}: {}", work.subject, work.message));
    if (!work.location.empty()) lines.push_back("    at " + to_string(work.location[0]));
  }
  if (report.left_apart.size() > max_listed)
    lines.push_back(fmt::format("  and {} smaller groups", report.left_apart.size() - max_listed));
  return lines;
}

}  // namespace weft::inline v1
