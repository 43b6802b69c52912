#pragma once

#include <memory>
#include <optional>
#include <string>

#include "http/exchange.hpp"

// Streaming decoders of request bodies. Each borrows its source, and throws Error for a body that is bad or cut short.
namespace cloche::http {

std::unique_ptr<Source> Gunzip(Source& compressed);

struct Part {
  std::string name;
  // Whole, with any directories, and with the escapes of HTML forms undone.
  std::optional<std::string> filename;
};

// As a Source it gives the current part's content.
class Multipart : public Source {
 public:
  // Skips what is left of the current part. Nothing after the last.
  virtual Task<std::optional<Part>> NextPart() = 0;
};

std::unique_ptr<Multipart> ReadMultipart(Source& body, std::string_view content_type);

// Undoes percent-encoding once, leaving + alone. Throws Error for a bad escape.
std::string PercentDecode(std::string_view text);
// Encodes all but the unreserved characters.
std::string PercentEncode(std::string_view text);

}  // namespace cloche::http
