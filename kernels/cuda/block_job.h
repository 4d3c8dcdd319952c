// The records that one block works from, at one stage of its job.
//
//   scratch:  | row 0, job 0 | row 0, job 1 | ... | row 1, job 0 | ...     `job_bytes` apart
//
// Stage n is each job's pass n, if it has so many. The last stage is every job's view.
#pragma once

#include "passes.h"

namespace gpuload {
namespace {

constexpr int kLastStage = -1;

template <class Record>
PIXEL_FN const Record& record(const Byte* plan, Offset table, int index) {
  return reinterpret_cast<const Record*>(plan + table)[index];
}

struct BlockJob {
  const Byte* plan;
  Byte* scratch;
  Offset job_bytes;
  int stage;

  PIXEL_FN BlockJob(const Byte* plans, Offset plan_stride, Byte* all_scratch, Offset job_bytes,
                    int stage)
      : plan(plans + blockIdx.z * plan_stride),
        scratch(all_scratch + (Offset(blockIdx.z) * gridDim.y + blockIdx.y) * job_bytes),
        job_bytes(job_bytes),
        stage(stage) {}

  PIXEL_FN const Header& header() const { return record<Header>(plan, 0, 0); }
  PIXEL_FN const Job& job() const { return record<Job>(plan, header().jobs, blockIdx.y); }
  PIXEL_FN const View& view_at(int index) const {
    return record<View>(plan, header().views, index);
  }
  PIXEL_FN const View& last_view() const { return view_at(job().view); }
  PIXEL_FN const Pass& pass() const { return pass_of(last_view(), stage); }
  PIXEL_FN const View& view() const {
    return stage == kLastStage ? last_view() : view_at(pass().view);
  }

  // The pass whose picture this stage reads, or null if it reads the job's own.
  PIXEL_FN const Pass* before() const {
    const int done = stage == kLastStage ? last_view().passes : stage;
    return done ? &pass_of(last_view(), done - 1) : nullptr;
  }
  PIXEL_FN const Picture& picture() const {
    return before() ? before()->made : record<Picture>(plan, header().pictures, job().picture);
  }
  PIXEL_FN const Byte* samples(const Byte* cache) const {
    return before() ? scratch : picture().cached ? cache : plan;
  }
  PIXEL_FN Offset partner_bytes() const { return before() ? before()->partner * job_bytes : 0; }
  PIXEL_FN Job stage_job() const { return stage == kLastStage ? job() : job_of(pass(), job()); }

  // Samples of one batch may have different numbers of jobs, and jobs of passes.
  PIXEL_FN bool exists() const {
    return int(blockIdx.y) < header().job_count && stage < last_view().passes;
  }
  PIXEL_FN bool is_for(int tile_id) const {
    return exists() && (stage == kLastStage || pass().kind == kResample) && view().tile == tile_id;
  }
};

}  // namespace
}  // namespace gpuload
