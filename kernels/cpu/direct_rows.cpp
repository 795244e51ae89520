#include "cpu/direct_rows.h"

#include "cpu/conv_stage.h"
#include "cpu/conv_weights.h"

namespace spool::cpu {

DirectRows::DirectRows(const ConvGeometry& geometry, Index sample_count, Index output_length,
                       BufferLayout& buffers)
    : windows_(buffers.add<float>(sample_count * geometry.channels *
                                  (output_length + geometry.axes[width_axis].span - 1))),
      panel_(buffers.add<float>(geometry.terms() * 3 * product_loops<float>().lanes)),
      a_rows_(buffers.add<Index>(sample_count * output_length)),
      c_rows_(buffers.add<Index>(sample_count * output_length)),
      runs_(buffers.add<Run>(std::ssize(geometry.taps))) {}

void DirectRows::compute(const ConvGeometry& geometry, const Arguments& arguments, void* scratch,
                         const ConvTask& task, const ProductOutput<float>::Block& block,
                         std::span<const Index> rows) const {
  if (rows.empty()) return;
  const ConvAxis& axis = geometry.axes[width_axis];
  const Index channels = geometry.channels;
  const Index length = block.sizes[width_axis];
  const float* source = arguments.input<float>(0) + geometry.source_offset(task.group);
  float* const windows = buffer_at<float>(scratch, windows_);
  Index* const a_rows = buffer_at<Index>(scratch, a_rows_);
  Index* const c_rows = buffer_at<Index>(scratch, c_rows_);

  // Windows that overlap share one copy.
  Index copied_count = 0;
  for (Index index = 0; index < std::ssize(rows);) {
    const Index sample = rows[index] / length;
    const Index first = rows[index] - sample * length;
    Index end = first + 1;
    for (; index < std::ssize(rows); ++index) {
      const Index position = rows[index] - sample * length;
      if (position >= std::min(end, length)) break;
      a_rows[index] = (copied_count + position - first) * channels;
      c_rows[index] = sample * block.strides[0] + position * block.strides[width_axis];
      end = position + axis.span;
    }
    const Index shift = block.origin[width_axis] + axis.least_shift;
    copy_padded_line(source + (block.origin[0] + sample) * geometry.source.strides[0],
                     geometry.source, {first + shift, end + shift}, channels,
                     windows + copied_count * channels);
    copied_count += end - first;
  }

  RunList runs(buffer_at<Run>(scratch, runs_), 1);
  for (Index tap = 0; tap < std::ssize(axis.taps); ++tap) {
    runs.add(tap * axis.tap_spacing() * channels, tap * channels, channels);
  }
  // Packing a panel at a time keeps a second copy of the weight out of the workspace.
  const ProductLoops<float>& loops = product_loops<float>();
  float* const panel = buffer_at<float>(scratch, panel_);
  Panels{task.columns.size(), loops.lanes}.for_each([&](Index first, Index width, Index pitch) {
    const Index column = task.columns.begin + first;
    read_weights<float>(
        geometry,
        {panel, channels * pitch, pitch, task.group, {0, channels}, {column, column + width}},
        arguments.input<float>(1));
    loops.multiply({.rows = std::ssize(rows),
                    .columns = width,
                    .runs = runs.runs(),
                    .a = windows,
                    .a_rows = a_rows,
                    .b = panel,
                    .packed_rows = geometry.terms(),
                    .c = block.c + first,
                    .c_rows = c_rows,
                    .finish = block.finish.from(0, first)});
  });
}

}  // namespace spool::cpu
