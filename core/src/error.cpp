#include "spool/error.h"

#include <fmt/core.h>

#include <algorithm>

#include "spool/context.h"

namespace spool {

struct Error::Message {
  Message(std::string first, Notes all) : first_line(std::move(first)), notes(std::move(all)) {
    std::stable_partition(notes.begin(), notes.end(),
                          [](const Note& note) { return note.label != "fix"; });
    std::size_t width = 0;
    for (const Note& note : notes) width = std::max(width, note.label.size());
    text = first_line;
    for (const Note& note : notes)
      text += fmt::format("\n  {:{}}  {}", note.label, width, note.text);
  }

  std::string first_line;
  Notes notes;
  std::string text;
};

Error::Error(const char* type_name, const std::string& headline, Notes notes)
    : std::runtime_error(headline) {
  const std::string place = to_string(context().origin);
  const bool has_place =
      std::any_of(notes.begin(), notes.end(), [](const Note& note) { return note.label == "in"; });
  if (!place.empty() && !has_place) notes.insert(notes.begin(), {"in", place});
  message_ =
      std::make_shared<Message>(fmt::format("{}: {}", type_name, headline), std::move(notes));
}

const char* Error::what() const noexcept { return message_->text.c_str(); }

void Error::add_note(Note note) {
  Notes notes = message_->notes;
  notes.push_back(std::move(note));
  message_ = std::make_shared<Message>(message_->first_line, std::move(notes));
}

void Error::remove_notes(const std::string& label) {
  Notes notes = message_->notes;
  std::erase_if(notes, [&](const Note& note) { return note.label == label; });
  message_ = std::make_shared<Message>(message_->first_line, std::move(notes));
}

}  // namespace spool
