#include <zlib.h>

#include <random>

#include "common/files.h"
#include "common/reference.h"

using namespace spool;
using namespace spool::test;
using namespace std::string_literals;

namespace {

std::string npy(const std::string& descr, const std::string& shape, const std::string& elements,
                const std::string& fortran = "False") {
  const std::string header =
      "{'descr': '" + descr + "', 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n";
  return "\x93NUMPY\1\0"s + static_cast<char>(header.size()) + '\0' + header + elements;
}

std::string safetensors(const std::string& header, const std::string& elements) {
  const std::uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), 8) + header + elements;
}

std::string gzipped(const TempFolder& folder, const std::string& bytes) {
  gzFile file = gzopen((folder / "packed").c_str(), "wb");
  gzwrite(file, bytes.data(), bytes.size());
  gzclose(file);
  return bytes_of(folder / "packed");
}

std::string small_idx() { return "\0\0\x08\2\0\0\0\2\0\0\0\3\0\1\2\3\4\xFF"s; }

/// Cuts, splices and overwrites a sound file. Each result must be read or get a FileError.
void fuzz(const std::string& sound, const std::function<void(const std::string&)>& read) {
  const TempFolder folder;
  const std::vector<std::string> pieces = {"-",  "9999999999", "0",  "[", "{",  "\"",  ",",   ":",
                                           "\n", "\xFF",       "e9", " ", "\t", "NaN", "\0"s, ";"};
  std::mt19937 random(7);
  int refused = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string bytes = sound;
    for (int edits = 1 + static_cast<int>(random() % 3); edits > 0 && !bytes.empty(); --edits) {
      const std::size_t at = random() % bytes.size();
      const std::string& piece = pieces[random() % pieces.size()];
      const auto kind = random() % 8;
      if (kind == 0) bytes.resize(at);
      if (kind == 1) bytes.erase(at, 1 + random() % 8);
      if (kind == 2) bytes.insert(at, piece);
      if (kind == 3 || kind == 4) bytes[at] = static_cast<char>(random());
      if (kind > 4) bytes.replace(at, piece.size(), piece);
    }
    try {
      read(folder.write("fuzzed", bytes));
    } catch (const FileError&) {
      ++refused;
    }
  }
  CHECK(refused > 200);
  CHECK_NOTHROW(read(folder.write("fuzzed", sound)));
}

}  // namespace

TEST_CASE("every dtype that the reference safetensors package wrote is read") {
  const io::TensorMap tensors = io::load_tensors(reference_file("dtypes.safetensors"));
  REQUIRE(tensors.size() == 10);
  for (const auto& item : tensors) {
    const std::string& name = item.first;
    CAPTURE(name);
    CHECK(item.second.shape() == Shape{2, 3});
    CHECK(to_string(item.second.dtype()) == (name == "int8" || name == "int16" ? "int32" : name));
    CHECK(near(item.second, name == "bool"    ? std::vector<double>{0, 1, 1, 1, 1, 1}
                            : name == "uint8" ? std::vector<double>{0, 1, 2, 3, 100, 251}
                                              : std::vector<double>{0, 1, 2, 3, 100, -5}));
  }
}

TEST_ON_EACH_DEVICE("views, scalars and empty tensors are saved in logical order") {
  const TempFolder folder;
  const Tensor grid = arange(6, {.device = device}).reshape({2, 3});
  const io::TensorMap tensors = {{"transposed", grid.transpose(0, 1).to(DType::Float32)},
                                 {"offset \"\n", grid.select(0, 1)},
                                 {"expanded", grid.slice(1, 0, 1).expand({2, 2})},
                                 {"half", grid.to(DType::Float16)},
                                 {"scalar", tensor(true)},
                                 {"empty", zeros({0, 3})}};
  io::save_tensors(tensors, folder / "all", {{"note", "é"}});
  CHECK(io::load_metadata(folder / "all").at("note") == "é");
  const io::TensorMap loaded = io::load_tensors(folder / "all");
  CHECK(near(loaded.at("transposed"), {0, 3, 1, 4, 2, 5}));
  for (const auto& item : tensors) {
    io::write_npy(item.second, folder / "one.npy");
    for (const Tensor& back : {loaded.at(item.first), io::read_npy(folder / "one.npy")}) {
      CHECK(matches(back, item.second, 0));
      CHECK(back.dtype() == item.second.dtype());
    }
  }
}

TEST_CASE("safetensors headers that lie are refused before any allocation") {
  const TempFolder folder;
  const auto load = [&](const std::string& header, const std::string& elements = "1234") {
    return io::load_tensors(folder.write("bad", safetensors(header, elements)));
  };
  const auto entry = [](const std::string& shape, const std::string& offsets) {
    return R"({"dtype":"U8","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
  };
  const std::string sound = entry("[4]", "[0,4]");
  CHECK(load("{\"a\":" + sound + "}").at("a").numel() == 4);
  CHECK_ERROR(FileError, load("{\"a\":" + entry("[999999999999]", "[0,999999999999]") + "}"),
              "take 999999999999 bytes, but it has 4");
  CHECK_ERROR(FileError, load("{\"a\":" + entry("[4294967296,4294967296]", "[0,0]") + "}"),
              "shape");
  CHECK_ERROR(FileError, load("{\"a\":" + entry("[-4]", "[0,4]") + "}"), "no valid shape");
  CHECK_ERROR(FileError, load("{\"a\":" + entry("[3]", "[0,4]") + "}"), "data_offsets");
  CHECK_ERROR(FileError, load("{\"a\":" + sound + ",\"b\":" + sound + "}"), "overlap");
  CHECK_ERROR(FileError, load("{\"a\":" + sound + ",\"a\":" + sound + "}"), "'a' twice");
  CHECK_ERROR(FileError, load(R"({"a":{"dtype":"C64"}})"), "'C64'");
  CHECK_ERROR(FileError, load("{\"a\":" + std::string(100000, '[')), "nested");
  CHECK_ERROR(FileError, io::load_tensors(folder.write("pt", "PK\3\4 and more")), "torch.save");
  CHECK_ERROR(FileError, io::load_tensors(folder / "absent"), "absent", "No such file");
  CHECK_ERROR(FileError, io::load_tensors(folder / ""), "folder");
}

TEST_CASE(".npy files are read in any byte order and axis order") {
  const TempFolder folder;
  const auto read = [&](const std::string& bytes) {
    return io::read_npy(folder.write("a", bytes));
  };
  const Tensor fortran = read(npy("|u1", "(2, 3)", "\0\1\2\3\4\5"s, "True"));
  CHECK(fortran.shape() == Shape{2, 3});
  CHECK(near(fortran, {0, 2, 4, 1, 3, 5}));
  CHECK(near(read(npy(">i2", "(2,)", "\1\2\xFF\xFE")), {258, -2}));
  CHECK(near(read(npy("<u4", "(1L,)", "\xFF\xFF\xFF\xFF")), {4294967295}, 0));
  CHECK(near(read(npy(">f4", "()", "\x3F\xC0\0\0"s)), {1.5}));
  CHECK(near(read(npy("|b1", "(2,)", "\0\7"s)), {0, 1}));
  CHECK_ERROR(FileError, read(npy("<f4", "(100000, 1000000)", "1234")), "400000000000 bytes");
  CHECK_ERROR(FileError, read(npy("|O", "(1,)", "")), "'|O'", "astype");
  CHECK_ERROR(FileError, read(npy("|u1", "(1,1,1,1,1,1,1,1,1)", "1")), "9 axes");
  CHECK_ERROR(FileError, read("PK\3\4 and more"), ".npz");
  CHECK_ERROR(FileError, read(""), "empty");
}

TEST_CASE("IDX files are read plain or gzipped") {
  const TempFolder folder;
  const auto read = [&](const std::string& bytes) {
    return io::read_idx(folder.write("a", bytes));
  };
  const std::string packed = gzipped(folder, small_idx());
  for (const std::string& bytes : {small_idx(), packed}) {
    CHECK(read(bytes).shape() == Shape{2, 3});
    CHECK(near(read(bytes), {0, 1, 2, 3, 4, 255}));
  }
  CHECK(near(read("\0\0\x0C\1\0\0\0\1\xFF\xFF\xFF\xFE"s), {-2}));
  CHECK_ERROR(FileError, read(packed.substr(0, packed.size() - 3)), "cut short");
  CHECK_ERROR(FileError, read(gzipped(folder, "\0\0\x08\2\0\xFF\0\0\0\xFF\0\0\1"s)),
              "but it has 1");
  CHECK_ERROR(FileError, read("some text"), "not an IDX file");
}

TEST_CASE("damaged files are read or refused, and nothing else") {
  const TempFolder folder;
  fuzz(bytes_of(reference_file("dtypes.safetensors")), [](auto& path) { io::load_tensors(path); });
  fuzz(npy(">i2", "(2, 3)", "abcdefghijkl", "True"), [](auto& path) { io::read_npy(path); });
  fuzz(small_idx(), [](auto& path) { io::read_idx(path); });
  fuzz(gzipped(folder, small_idx()), [](auto& path) { io::read_idx(path); });
  fuzz("Title\nlabel;t0;t1;t2\n\"a\";1,5;2;3\nb;4;5e1;NaN\n\na;7;8;9\n",
       [](auto& path) { io::read_series(path); });
  fuzz("#x\n@dimensions 2\n@classLabel true a b\n@data\n1,2:3,4:a\n5,?:6,?:b\n",
       [](auto& path) { io::read_series(path); });
}
