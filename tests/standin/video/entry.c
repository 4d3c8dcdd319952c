// The stand-in's libnvcuvid.so.1. It hands every call to nvcuvid.py, which decodes through PyAV's
// FFmpeg, so only a Python process can load it.
#include <stdint.h>

int PyGILState_Ensure(void);
void PyGILState_Release(int state);
int PyRun_SimpleStringFlags(const char* code, void* flags);

typedef uintptr_t Word;

// nvcuvid.py sets this.
int (*standin_video_call)(const char* name, Word, Word, Word, Word, Word);

static void load_python_half(void) {
  const int state = PyGILState_Ensure();
  PyRun_SimpleStringFlags(
      "__import__('sys').path.append('" TESTS "'); __import__('standin.video.nvcuvid')", 0);
  PyGILState_Release(state);
}

// Arguments come in registers, so reading five where there are fewer does no harm.
#define ENTRY(name)                                    \
  int name(Word a, Word b, Word c, Word d, Word e) {   \
    if (!standin_video_call) load_python_half();       \
    return standin_video_call(#name, a, b, c, d, e);   \
  }

ENTRY(cuvidGetDecoderCaps)
ENTRY(cuvidCreateDecoder)
ENTRY(cuvidReconfigureDecoder)
ENTRY(cuvidDestroyDecoder)
ENTRY(cuvidDecodePicture)
ENTRY(cuvidGetDecodeStatus)
ENTRY(cuvidMapVideoFrame64)
ENTRY(cuvidUnmapVideoFrame64)
ENTRY(cuvidCreateVideoParser)
ENTRY(cuvidParseVideoData)
ENTRY(cuvidDestroyVideoParser)
