#include "common/files.h"
#include "common/reference.h"

using namespace spool;
using namespace spool::test;

namespace {

using Names = std::vector<std::string>;

io::Series read(const std::string& text, const io::SeriesOptions& options = {}) {
  const TempFolder folder;
  return io::read_series(folder.write("data.txt", text), options);
}

}  // namespace

TEST_CASE("a table gives one result however it was saved") {
  for (const std::string& text : Names{
           "10,0.5,-1,2\n2,3,4.25,5\n10,6,7,8\n", "10\t0.5\t-1\t2\n2\t3\t4.25\t5\n10\t6\t7\t8",
           "  1.0e+01   5.0e-01  -1  +2\n  2.0 3 4.25 5 \n10 6 7 8\n",
           "10;0,5;-1;2\r\n2;3;4,25;5\r\n10;6;7;8\r\n", "10 0,5 -1 2\r2 3 4,25 5\r10 6 7 8\r",
           std::string("\xEF\xBB\xBF") + "10, 0.5, -1, 2\n2, 3, 4.25, 5\n10, 6, 7, 8\n",
           "\"10\",\"0,5\",\"-1\",\"2\"\n\"2\",\"3\",\"4,25\",\"5\"\n10,6,7,8\n",
           "\n10,0.5,-1,2,\n\n,,,\n2,3,4.25,5\n10,6,7,8,\n\n",
           "Class,t0,t1,t2\n10,0.5,-1,2\n2,3,4.25,5\n10,6,7,8\n",
           "label,0,1,2\n10,0.5,-1,2\n2,3,4.25,5\n10,6,7,8\n",
           "id,400.5,401,402\n10,0.5,-1,2\n2,3,4.25,5\n10,6,7,8\n",
           "Power demand, winter 1997\n\nclass,a,b,c\n10,0.5,-1,2\n2,3,4.25,5\n10,6,7,8\n",
           "Experiment 5\n10 0.5 -1 2\n2 3 4.25 5\n10 6 7 8\n",
           "Recordings of the first three days of May\n10 0.5 -1 2\n2 3 4.25 5\n10 6 7 8\n",
           "2024 results;;;\n10;0,5;-1;2\n2;3;4,25;5\n10;6;7;8\n",
           "# made by hand\n10,0.5,-1,2\n# a remark, with commas, a, b, c\n2,3,4.25,5\n10,6,7,8\n",
           "# a\n@ClassLabel TRUE 10 2\n@DATA\r\n0.5,-1,2:10\r\n\r\n3, 4.25, 5 : 2\n6,7,8:10\n"}) {
    CAPTURE(text);
    io::Series series;
    CHECK_NOTHROW(series = read(text));
    if (!series.x.defined()) continue;
    CHECK(series.x.shape() == Shape{3, 1, 3});
    CHECK(near(series.x, {0.5, -1, 2, 3, 4.25, 5, 6, 7, 8}, 0));
    CHECK(near(series.y, {1, 0, 1}));
    CHECK(near(series.lengths, {3, 3, 3}));
    CHECK(series.classes == Names{"2", "10"});
  }
}

TEST_CASE("a first row with a word for its label is a sample") {
  const io::Series series = read("walk,1,2,3\n\"run, fast\",4,5,6\nsit,7,8,9\n");
  CHECK(series.classes == Names{"run, fast", "sit", "walk"});
  CHECK(near(series.y, {2, 0, 1}));
}

TEST_CASE("NaN or empty cells at the end make a shorter series") {
  for (const char* text : {"1,1,2,3\n2,4,NaN,nan\n", "1\t1\t2\t3\n2\t4\t\t\n",
                           "@data\n1,2,3:1\n4:2\n", "@data\n1,2,3:1\n4,?,?:2\n"}) {
    const io::Series series = read(text);
    CHECK(near(series.x, {1, 2, 3, 4, 0, 0}));
    CHECK(near(series.lengths, {3, 1}));
  }
}

TEST_CASE("channels are kept apart, and classes can come from the header or the caller") {
  const std::string text = "@classLabel true c b a\n@data\n1,2:3,4:c\n5:6:a\n";
  const io::Series series = read(text);
  CHECK(series.x.shape() == Shape{2, 2, 2});
  CHECK(near(series.x, {1, 2, 3, 4, 5, 0, 6, 0}));
  CHECK(near(series.y, {2, 0}));
  CHECK(near(read(text, {.classes = {"z", "c", "a"}}).y, {1, 2}));
  CHECK_ERROR(FileError, read(text, {.classes = {"c"}}), "row 4", "'a'");
}

TEST_CASE("a series file that cannot be trusted is refused with its place and cause") {
  CHECK_ERROR(FileError, read("1,1,2,3\n\n2,4,NaN,6\n"), "data.txt", "row 3, column 3", "gap");
  CHECK_ERROR(FileError, read("@data\n1,?,3:a\n"), "row 2, column 2", "gap");
  CHECK_ERROR(FileError, read("1,1,oops,3\n2,4,5,6\n"), "row 1, column 3", "'oops'");
  CHECK_ERROR(FileError, read("a,1,oops,3\nb,4,5,6\n"), "row 1, column 3", "'oops'");
  CHECK_ERROR(FileError, read("a,1,oops\nb,4,5\n"), "row 1, column 3", "'oops'");
  CHECK_ERROR(FileError, read("1,1,2,3\n2,4,5\n"), "row 2 has 3 columns", "NaN");
  CHECK_ERROR(FileError, read("1,1,2,3\n,4,5,6\n"), "row 2 has no label");
  CHECK_ERROR(FileError, read("1,1,2,1e39\n"), "finite float32");
  CHECK_ERROR(FileError, read("1\t0.5\t1,234\n"), "decimal mark");
  CHECK_ERROR(FileError, read("a,b,label\n1,2,0\n"), "first column");
  CHECK_ERROR(FileError, read("0.1,2,0\n0.2,3,1\n0.3,4,1\n"), "first column");
  CHECK_ERROR(FileError, read("1\t5\t1,234\n"), "decimals or thousands");
  CHECK_ERROR(FileError, read("a,1,2\nb,3,4\nTotal,4,6\n"), "row 3", "summary");
  CHECK_ERROR(FileError, read("a,1,2\n\"b\nc\",3,4\n"), "row 2");
  CHECK_ERROR(FileError, read("\"b\nc\",3,4\na,1,2\n"), "row 2", "quote");
  CHECK_ERROR(FileError, read("just words\n"), "no rows");
  CHECK_ERROR(FileError,
              read("\xFF\xFE"
                   "1"),
              "UTF-16");
  CHECK_ERROR(FileError, read("@data\n1:2:a\n3:a\n"), "row 3 has 1 channels");
  CHECK_ERROR(FileError, read("@data\n1,2:3:a\n"), "channel 2");
  CHECK_ERROR(FileError, read("@classLabel true a\n@data\n1:b\n"), "'b'", "@classLabel");
  CHECK_ERROR(FileError, read("@equalLength true\n@seriesLength 3\n@data\n1,2:a\n"),
              "@seriesLength");
  CHECK_ERROR(FileError, read("@timeStamps true\n@data\n"), "time stamps");

  std::string lopsided = "@data\n";
  for (int index = 0; index < 20000; ++index) lopsided += "1,";
  for (int index = 0; index < 20000; ++index) lopsided += "1:a\n";
  CHECK_ERROR(FileError, read(lopsided), "padding");
}

TEST_CASE("files of the UCR and UEA archives have their published sizes" *
          doctest::skip(data_folder().empty())) {
  const auto file = [](const std::string& name) {
    return io::read_series(data_folder() + "/ucr/" + name);
  };
  CHECK(file("Coffee_TRAIN.txt").x.shape() == Shape{28, 1, 286});
  CHECK(file("Coffee_TRAIN.txt").classes == Names{"0", "1"});
  CHECK(file("ItalyPowerDemand_TEST.ts").x.shape() == Shape{1029, 1, 24});
  CHECK(file("BasicMotions_TRAIN.ts").x.shape() == Shape{40, 6, 100});
  CHECK(file("JapaneseVowels_TEST.ts").x.shape() == Shape{370, 12, 29});
  CHECK(near(min(file("JapaneseVowels_TEST.ts").lengths), {7}));
}

TEST_CASE("a first row that may be column numbers or a sample is refused") {
  CHECK_ERROR(FileError, read("0,1,2,3\n1,0.5,2,4\n0,3,1,2\n"), "header of column numbers");
  CHECK_ERROR(FileError, read("0,1,2,3,4,5,6,7\n1,9,9,9,9,9,9,9\n"), "header of column numbers");
  CHECK(read("0,1.0,2,3\n1,0.5,2,4\n0,3,1,2\n").x.size(0) == 3);
}
