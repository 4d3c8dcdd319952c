// Walks a plan's jobs and hands each to the build of the fused pass that this CPU can run.
#include <stdexcept>

#include "fused.h"

namespace gpuload {
namespace {

Offset output_bytes(const View& view) {
  const Offset last = (view.channels - 1) * view.stride_c + (view.out_height - 1) * view.stride_y +
                      (view.out_width - 1) * view.stride_x;
  return (last + 1) * (view.dtype == kFloat32 ? 4 : view.dtype == kUint8 ? 1 : 2);
}

}  // namespace

bool has_avx2() {
#ifdef GPULOAD_AVX2
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("f16c") &&
         __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
#else
  return false;
#endif
}

void render(const Byte* plan, const Byte* cache, Byte* batch, Offset batch_bytes,
            [[maybe_unused]] bool use_avx2) {
  static thread_local Resampler resamplers[3];
  auto* render_picture = portable::render_picture;
#ifdef GPULOAD_AVX2
  if (use_avx2 && has_avx2()) render_picture = avx2::render_picture;
#endif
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
