// Compiles only if the product's records and numbers are those of NVIDIA's headers.
#include <ffnvcodec/dynlink_cuda.h>
// The others need that one first.
#include <ffnvcodec/dynlink_nvcuvid.h>

#include <cstddef>

#include "nvdec/api.h"

using namespace gpuload::nvdec;

#define SIZE(Ours, Theirs) static_assert(sizeof(Ours) == sizeof(Theirs));
#define FIELD(ours, theirs)                                                \
  static_assert(offsetof(OURS, ours) == offsetof(THEIRS, theirs) &&        \
                sizeof(OURS{}.ours) == sizeof(THEIRS{}.theirs));
#define SAME(ours, theirs) static_assert(int(ours) == int(theirs));

namespace check_Limits {
using OURS = Limits;
using THEIRS = CUVIDDECODECAPS;
SIZE(OURS, THEIRS)
FIELD(codec, eCodecType)
FIELD(chroma, eChromaFormat)
FIELD(extra_bits, nBitDepthMinus8)
FIELD(supported, bIsSupported)
FIELD(engines, nNumNVDECs)
FIELD(max_width, nMaxWidth)
FIELD(max_height, nMaxHeight)
FIELD(max_macroblocks, nMaxMBCount)
FIELD(min_width, nMinWidth)
FIELD(min_height, nMinHeight)
}  // namespace check_Limits

namespace check_NewDecoder {
using OURS = NewDecoder;
using THEIRS = CUVIDDECODECREATEINFO;
SIZE(OURS, THEIRS)
FIELD(width, ulWidth)
FIELD(height, ulHeight)
FIELD(surfaces, ulNumDecodeSurfaces)
FIELD(codec, CodecType)
FIELD(chroma, ChromaFormat)
FIELD(flags, ulCreationFlags)
FIELD(max_width, ulMaxWidth)
FIELD(max_height, ulMaxHeight)
FIELD(source, display_area)
FIELD(source.right, display_area.right)
FIELD(output_format, OutputFormat)
FIELD(deinterlace, DeinterlaceMode)
FIELD(target_width, ulTargetWidth)
FIELD(target_height, ulTargetHeight)
FIELD(output_surfaces, ulNumOutputSurfaces)
}  // namespace check_NewDecoder

namespace check_NewSize {
using OURS = NewSize;
using THEIRS = CUVIDRECONFIGUREDECODERINFO;
SIZE(OURS, THEIRS)
FIELD(width, ulWidth)
FIELD(height, ulHeight)
FIELD(target_width, ulTargetWidth)
FIELD(target_height, ulTargetHeight)
FIELD(surfaces, ulNumDecodeSurfaces)
FIELD(source, display_area)
}  // namespace check_NewSize

namespace check_CodedPicture {
using OURS = CodedPicture;
using THEIRS = CUVIDPICPARAMS;
FIELD(surface, CurrPicIdx)
FIELD(is_field, field_pic_flag)
}  // namespace check_CodedPicture

namespace check_ShownPicture {
using OURS = ShownPicture;
using THEIRS = CUVIDPARSERDISPINFO;
SIZE(OURS, THEIRS)
FIELD(surface, picture_index)
FIELD(top_field_first, top_field_first)
FIELD(repeat_first_field, repeat_first_field)
}  // namespace check_ShownPicture

namespace check_Mapping {
using OURS = Mapping;
using THEIRS = CUVIDPROCPARAMS;
SIZE(OURS, THEIRS)
FIELD(progressive, progressive_frame)
FIELD(second_field, second_field)
FIELD(top_field_first, top_field_first)
FIELD(unpaired_field, unpaired_field)
FIELD(stream, output_stream)
}  // namespace check_Mapping

namespace check_PictureStatus {
using OURS = PictureStatus;
using THEIRS = CUVIDGETDECODESTATUS;
SIZE(OURS, THEIRS)
FIELD(status, decodeStatus)
}  // namespace check_PictureStatus

namespace check_Format {
using OURS = Format;
using THEIRS = CUVIDEOFORMAT;
SIZE(OURS, THEIRS)
FIELD(codec, codec)
FIELD(progressive, progressive_sequence)
FIELD(extra_luma_bits, bit_depth_luma_minus8)
FIELD(extra_chroma_bits, bit_depth_chroma_minus8)
FIELD(least_surfaces, min_num_decode_surfaces)
FIELD(coded_width, coded_width)
FIELD(coded_height, coded_height)
FIELD(shown, display_area)
FIELD(shown.top, display_area.top)
FIELD(shown.right, display_area.right)
FIELD(chroma, chroma_format)
}  // namespace check_Format

namespace check_NewParser {
using OURS = NewParser;
using THEIRS = CUVIDPARSERPARAMS;
SIZE(OURS, THEIRS)
FIELD(codec, CodecType)
FIELD(surfaces, ulMaxNumDecodeSurfaces)
FIELD(display_delay, ulMaxDisplayDelay)
FIELD(user, pUserData)
FIELD(on_format, pfnSequenceCallback)
FIELD(on_decode, pfnDecodePicture)
FIELD(on_display, pfnDisplayPicture)
}  // namespace check_NewParser

namespace check_ParserInput {
using OURS = ParserInput;
using THEIRS = CUVIDSOURCEDATAPACKET;
SIZE(OURS, THEIRS)
FIELD(flags, flags)
FIELD(size, payload_size)
FIELD(data, payload)
}  // namespace check_ParserInput

SAME(kH264, cudaVideoCodec_H264)
SAME(kHevc, cudaVideoCodec_HEVC)
SAME(kVp9, cudaVideoCodec_VP9)
SAME(kChroma420, cudaVideoChromaFormat_420)
SAME(kNv12, cudaVideoSurfaceFormat_NV12)
SAME(kWeave, cudaVideoDeinterlaceMode_Weave)
SAME(kPreferEngines, cudaVideoCreate_PreferCUVID)
SAME(kEndOfStream, CUVID_PKT_ENDOFSTREAM)
SAME(kEndOfPicture, CUVID_PKT_ENDOFPICTURE)
SAME(kInProgress, cuvidDecodeStatus_InProgress)
SAME(kSuccess, cuvidDecodeStatus_Success)
