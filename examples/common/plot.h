#pragma once

#include <string>
#include <utility>
#include <vector>

namespace examples {

using Curve = std::pair<std::string, std::vector<double>>;

/// Draws named losses by epoch on a logarithmic scale, as an SVG file.
void plot_losses(const std::string& path, const std::string& title,
                 const std::vector<Curve>& curves);

}  // namespace examples
