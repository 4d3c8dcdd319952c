// Walks a plan's jobs and hands each to the build of the fused pass that this CPU can run.
#include <stdexcept>

#include "isa.h"
#include "render/fused.h"

namespace gpuload {
namespace {

Offset output_bytes(const View& view) {
  const Offset last = (view.channels - 1) * view.stride_c + (view.out_height - 1) * view.stride_y +
                      (view.out_width - 1) * view.stride_x;
  return (last + 1) * (view.dtype == kFloat32 ? 4 : view.dtype == kUint8 ? 1 : 2);
}

}  // namespace

void render(const Byte* plan, const Byte* cache, Byte* batch, Offset batch_bytes, bool use_avx2) {
  // One for each plane. They keep their weights until a job needs others, even across plans.
  static thread_local Resampler resamplers[3];
  auto* render_picture = GPULOAD_BUILD_OF(render_picture, use_avx2);
  const Header& header = *reinterpret_cast<const Header*>(plan);
  const Picture* pictures = reinterpret_cast<const Picture*>(plan + header.pictures);
  const View* views = reinterpret_cast<const View*>(plan + header.views);
  const Job* jobs = reinterpret_cast<const Job*>(plan + header.jobs);

  for (const Job* job = jobs; job < jobs + header.job_count; ++job) {
    const View& view = views[job->view];
    const Picture& picture = pictures[job->picture];
    if (job->out < 0 || job->out + output_bytes(view) > batch_bytes)
      throw std::out_of_range("a job of the plan lies outside the batch");
    for (int p = 0; p < picture.plane_count; ++p)
      resamplers[p].prepare(view, picture, picture.planes[p], resamplers[p ? p - 1 : 0]);
    const Picture* next = job + 1 < jobs + header.job_count ? &pictures[job[1].picture] : nullptr;
    render_picture({*job, view, picture, picture.cached ? cache : plan, resamplers,
                    batch + job->out, next && next->cached && picture.cached ? next : nullptr,
                    !next});
  }
}

}  // namespace gpuload
