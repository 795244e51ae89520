#include "common/plot.h"

#include <fmt/core.h>
#include <spool/error.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>

namespace examples {
namespace {

constexpr double left = 60, right = 620, top = 40, bottom = 340;
constexpr std::array colours = {"#1f6fb2", "#d1621b", "#2a8a4a"};

std::string label(double x, double y, const char* anchor, const std::string& text,
                  const char* colour = "black") {
  std::string escaped;
  for (const unsigned char letter : text) {
    const bool is_markup = letter == '<' || letter == '>' || letter == '&';
    escaped +=
        is_markup ? fmt::format("&#{};", letter) : std::string(1, letter < ' ' ? ' ' : letter);
  }
  return fmt::format("<text x='{:.1f}' y='{:.1f}' text-anchor='{}' fill='{}'>{}</text>\n", x, y,
                     anchor, colour, escaped);
}

bool can_draw(double loss) { return loss > 0 && std::isfinite(loss); }

}  // namespace

void plot_losses(const std::string& path, const std::string& title,
                 const std::vector<Curve>& curves) {
  int low = -1;
  int high = 0;
  std::size_t epochs = 2;
  for (const auto& [name, losses] : curves) {
    epochs = std::max(epochs, losses.size());
    for (const double loss : losses) {
      if (!can_draw(loss)) continue;
      low = std::min(low, static_cast<int>(std::floor(std::log10(loss))));
      high = std::max(high, static_cast<int>(std::ceil(std::log10(loss))));
    }
  }
  const auto x_of = [&](std::size_t epoch) {
    return std::lerp(left, right, static_cast<double>(epoch - 1) / static_cast<double>(epochs - 1));
  };
  const auto y_of = [&](double power) {
    return std::lerp(bottom, top, (power - low) / (high - low));
  };

  std::ofstream out(path);
  out << "<svg xmlns='http://www.w3.org/2000/svg' width='640' height='380' font-size='13' "
         "font-family='sans-serif'>\n<rect width='640' height='380' fill='white'/>\n"
      << label(left, 24, "start", title) << label(left, 360, "start", "epoch 1")
      << label(right, 360, "end", std::to_string(epochs));
  for (int power = low; power <= high; ++power) {
    out << fmt::format("<path d='M{} {:.1f}H{}' stroke='#ddd'/>\n", left, y_of(power), right)
        << label(left - 8, y_of(power) + 4, "end", fmt::format("{:g}", std::pow(10.0, power)));
  }
  for (std::size_t index = 0; index < curves.size(); ++index) {
    const auto& [name, losses] = curves[index];
    const char* colour = colours[index % colours.size()];
    out << fmt::format("<polyline fill='none' stroke='{}' points='", colour);
    for (std::size_t epoch = 1; epoch <= losses.size(); ++epoch) {
      const double loss = losses[epoch - 1];
      if (can_draw(loss)) out << fmt::format("{:.1f},{:.1f} ", x_of(epoch), y_of(std::log10(loss)));
    }
    out << "'/>\n" << label(right - 70.0 * static_cast<double>(index), 24, "end", name, colour);
  }
  out << "</svg>\n";
  out.close();
  if (!out) throw spool::FileError(fmt::format("cannot write '{}'.", path));
}

}  // namespace examples
