#pragma once

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace spool {

/// One labelled line under an error's headline, such as {"fix", "transpose the input"}.
struct Note {
  std::string label;
  std::string text;
};
using Notes = std::vector<Note>;

/// The base of all that Spool throws. The message gives the type and a headline, then an "in"
/// note with the running op, module and line (unless the thrower gives its own), then the other
/// notes, with "fix" last.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& headline, Notes notes = {})
      : Error("Error", headline, std::move(notes)) {}

  const char* what() const noexcept override;

  /// Lets a caller that knows more add to the message before it rethrows.
  void add_note(Note note);
  void remove_notes(const std::string& label);

 protected:
  Error(const char* type_name, const std::string& headline, Notes notes);

 private:
  struct Message;
  std::shared_ptr<const Message> message_;  // Shared, because copying an exception must not throw.
};

#define SPOOL_DEFINE_ERROR(Name)                                 \
  class Name : public Error {                                    \
   public:                                                       \
    explicit Name(const std::string& headline, Notes notes = {}) \
        : Error(#Name, headline, std::move(notes)) {}            \
  }

SPOOL_DEFINE_ERROR(InPlaceError);      ///< A write that would make a value or a gradient wrong.
SPOOL_DEFINE_ERROR(ShapeError);        ///< Sizes or axes that do not fit.
SPOOL_DEFINE_ERROR(DeviceError);       ///< Mixed, missing or failing devices.
SPOOL_DEFINE_ERROR(DTypeError);        ///< An element type that the op does not take.
SPOOL_DEFINE_ERROR(ValueError);        ///< An option or a value out of its range.
SPOOL_DEFINE_ERROR(AutogradError);     ///< A tape that cannot give the gradient asked for.
SPOOL_DEFINE_ERROR(FileError);         ///< A file that cannot be read or written.
SPOOL_DEFINE_ERROR(OutOfMemoryError);  ///< A device without room for a result.

#undef SPOOL_DEFINE_ERROR

}  // namespace spool
