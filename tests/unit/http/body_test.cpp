#include "http/body.hpp"

#include <gmock/gmock.h>
#include <rapidcheck.h>
#include <zlib.h>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>

#include "base/error.hpp"
#include "http/framed_body.hpp"
#include "http/limits.hpp"

namespace cloche::http {
namespace {

using Cuts = std::vector<std::uint8_t>;
const std::string kFormType = "multipart/form-data; boundary=edge";

// Gives its bytes in pieces of the sizes in `cuts`, in rotation, and overwrites each piece with the next.
class Pieces final : public Source {
 public:
  explicit Pieces(std::string bytes, Cuts cuts = {}) : bytes_(std::move(bytes)), cuts_(std::move(cuts)) {}

  Task<std::string_view> Read() override {
    const std::size_t size = cuts_.empty() ? bytes_.size() : 1 + (cuts_[reads_++ % cuts_.size()] % 16);
    std::ranges::fill(piece_, '?');
    piece_.assign(bytes_, 0, size);
    bytes_.erase(0, size);
    co_return piece_;
  }

 private:
  std::string bytes_;
  Cuts cuts_;
  std::size_t reads_ = 0;
  std::string piece_;
};

template <typename T>
T Await(Task<T> task) {
  asio::io_context loop;
  std::exception_ptr failure;
  T result;
  asio::co_spawn(loop, std::move(task), [&](const std::exception_ptr& thrown, T value) {
    failure = thrown;
    result = std::move(value);
  });
  loop.run();
  if (failure) std::rethrow_exception(failure);
  return result;
}

Task<std::string> Drain(Source& source) {
  std::string bytes;
  for (;;) {
    const std::string_view piece = co_await source.Read();
    if (piece.empty()) co_return bytes;
    bytes += piece;
  }
}

Task<Pairs> DrainParts(Multipart& form, bool with_content) {
  Pairs files;
  for (;;) {
    const std::optional<Part> part = co_await form.NextPart();
    if (!part) co_return files;
    std::string content;
    if (with_content) content = co_await Drain(form);
    files.emplace_back(part->filename.value_or("(none)"), content);
  }
}

Pairs ParseForm(const std::string& body, const Cuts& cuts = {}, bool with_content = true) {
  Pieces source(body, cuts);
  return Await(DrainParts(*ReadMultipart(source, kFormType), with_content));
}

std::string Form(const Pairs& files) {
  std::string body;
  for (const auto& [name, content] : files) {
    body += "--edge\r\nContent-Disposition: form-data; name=\"file\"; filename=\"" + name + "\"\r\nA: b\r\n\r\n" +
            content + "\r\n";
  }
  return body + "--edge--";
}

std::string Gzip(std::string plain) {
  z_stream stream{};
  deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
  std::string packed(deflateBound(&stream, plain.size()), '\0');
  stream.next_in = reinterpret_cast<Bytef*>(plain.data());
  stream.avail_in = plain.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

std::string Unzip(const std::string& packed, const Cuts& cuts = {}) {
  Pieces source(packed, cuts);
  return Await(Drain(*Gunzip(source)));
}

// Content made of near misses of the delimiter.
std::string AwkwardContent(const Cuts& choices) {
  constexpr auto kFragments =
      std::to_array<std::string_view>({"\r", "\n", "\r\n", "-", "\r\n--", "\r\n--edg", "x--edge"});
  std::string content;
  for (const std::uint8_t choice : choices) content += kFragments.at(choice % kFragments.size());
  return content;
}

TEST(Multipart, GivesTheSamePartsHoweverTheBodyIsSplit) {
  EXPECT_TRUE(rc::check([](const std::vector<Cuts>& contents, const Cuts& cuts, bool padded) {
    Pairs files;
    for (const Cuts& choices : contents)
      files.emplace_back("d/" + std::to_string(files.size()), AwkwardContent(choices));
    files.resize(std::min<std::size_t>(files.size(), 4));
    const std::string body = padded ? "preamble\r\n" + Form(files) + "\r\nepilogue" : Form(files);
    RC_ASSERT(ParseForm(body, cuts) == files);
    RC_ASSERT(ParseForm(body, cuts, false).size() == files.size());
  }));
}

TEST(Multipart, RefusesABodyCutAnywhere) {
  const std::string body = Form({{"a", "one"}, {"b", "two"}});
  for (std::size_t size = 0; size < body.size(); ++size) EXPECT_THROW(ParseForm(body.substr(0, size)), Error) << size;
}

TEST(Multipart, ReadsFilenamesAsEachClientWritesThem) {
  for (const auto& [written, meant] : Pairs{{"/tmp/résumé 1.txt", "/tmp/résumé 1.txt"},
                                            {"a%22b%0D%0Ac%20d%", "a\"b\r\nc%20d%"},
                                            {"a; name=b", "a; name=b"},
                                            {R"(a\b)", R"(a\b)"},
                                            {R"(a\\b)", R"(a\b)"},
                                            {R"(a\\b\c)", R"(a\\b\c)"},
                                            {R"(a\)", R"(a\)"},
                                            {R"(a\"b)", "a\"b"},
                                            {"a\"; filename*=UTF-8''%C3%A9; x=\"", "é"},
                                            {"", ""}}) {
    EXPECT_EQ(ParseForm(Form({{written, "x"}})), (Pairs{{meant, "x"}})) << written;
  }
  EXPECT_EQ(ParseForm("--edge\r\ncontent-disposition: form-data; name=file\r\n\r\nx\r\n--edge--"),
            (Pairs{{"(none)", "x"}}));
}

TEST(Multipart, RefusesWhatIsMalformed) {
  EXPECT_THROW(ParseForm(Form({{std::string(20000, 'a'), "x"}})), Error);
  EXPECT_THROW(ParseForm(Form({{"a", "x\r\n--edgeways"}})), Error);
  EXPECT_THROW(ParseForm("--edge\r\n\r\nx\r\n--edge--"), Error);
  Pieces source("");
  EXPECT_THROW(ReadMultipart(source, "multipart/form-data"), Error);
  EXPECT_NO_THROW(ReadMultipart(source, "multipart/form-data; charset=utf-8; Boundary=\"a b\""));
}

TEST(Gunzip, GivesTheSameBytesHoweverTheBodyIsSplit) {
  EXPECT_TRUE(rc::check([](const std::string& first, const std::string& second, const Cuts& cuts) {
    RC_ASSERT(Unzip(Gzip(first) + Gzip(second), cuts) == first + second);
  }));
}

TEST(Gunzip, HandlesOutputThatEndsAtThePieceSize) {
  for (const std::size_t size : {kPieceSize - 1, kPieceSize, kPieceSize + 1}) {
    EXPECT_EQ(Unzip(Gzip(std::string(size, 'a'))).size(), size);
  }
}

TEST(Gunzip, RefusesADamagedBody) {
  std::string packed = Gzip("some text");
  for (std::size_t size = 0; size < packed.size(); ++size) EXPECT_THROW(Unzip(packed.substr(0, size)), Error) << size;
  EXPECT_THROW(Unzip(packed + "garbage"), Error);
  packed[packed.size() - 5] ^= 1;
  EXPECT_THROW(Unzip(packed), Error);
}

TEST(Gunzip, LetsOtherWorkRunWhileItExpands) {
  constexpr int kPieces = 40;
  Pieces source(Gzip(std::string(kPieces * kPieceSize, '\0')));
  const auto plain = Gunzip(source);
  asio::io_context loop;
  Spawn(loop.get_executor(), [](Source& bytes) -> Task<> { co_await Drain(bytes); }(*plain));
  int turns = 0;
  while (loop.run_one() > 0) ++turns;
  EXPECT_GE(turns, kPieces);
}

TEST(ChunkedBody, GivesTheSameBytesHoweverItIsSplitAndNoMore) {
  EXPECT_TRUE(rc::check([](const std::vector<std::string>& chunks, const Cuts& cuts) {
    std::string framed;
    std::string plain;
    for (const std::string& chunk : chunks) {
      if (!chunk.empty()) framed += ChunkHeader(chunk.size()) + chunk + "\r\n";
      plain += chunk;
    }
    Pieces source(framed + "0;a=b\r\nTrailer: 1\r\n\r\nnext", cuts);
    Lookahead input(source);
    FramedBody body(input, {.chunked = true});
    RC_ASSERT(Await(Drain(body)) == plain);
    RC_ASSERT(Await(Drain(input)) == "next");
  }));
}

TEST(Percent, DecodingUndoesEncoding) {
  EXPECT_TRUE(rc::check([](const std::string& text) { RC_ASSERT(PercentDecode(PercentEncode(text)) == text); }));
  EXPECT_EQ(PercentEncode("a-b_c.~ /é"), "a-b_c.~%20%2F%C3%A9");
  EXPECT_EQ(PercentDecode("a+%2520"), "a+%20");
  for (const char* text : {"%", "%2", "%zz", "%-1", "a%2"}) EXPECT_THROW(PercentDecode(text), Error) << text;
}

}  // namespace
}  // namespace cloche::http
