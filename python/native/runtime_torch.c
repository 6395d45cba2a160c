// Reads PyTorch's tensors through the accessors of its stable C interface.
//
// Its exchange table does the same work, but takes a reference to each tensor, and with it the interpreter's lock
// twice: a quarter of what a launch costs outside the driver. So the table reads only the first tensor of each dtype
// and device, which teaches us what the accessors' codes mean. Where anything is not as expected, it reads them all.
#include "runtime.h"

#include <dlfcn.h>

enum { MOST_KINDS = 32 };

typedef struct {
    int32_t dtype, device_type, device_index;
} Codes;

typedef struct {
    Codes codes;
    const char *dtype;
    int device;
} Kind;

// Each returns 0 if it succeeds.
typedef int32_t (*Accessor)(void *handle, void *result);

enum { GET_DTYPE, GET_DEVICE_TYPE, GET_DEVICE_INDEX, GET_RANK, GET_SHAPE, GET_STRIDES, GET_DATA, ACCESSOR_COUNT };

typedef struct {
    enum { UNTRIED, WORKING, UNUSABLE } state;
    Accessor get[ACCESSOR_COUNT];
    Kind kinds[MOST_KINDS];
    int kind_count;
} TorchReader;

// A handle is the address of an at::Tensor, which is the first field of the Python object.
static void *handle_of(PyObject *object) {
    return object + 1;
}

// An at::Tensor is one pointer, which Python shows as `_cdata`.
static bool has_expected_layout(PyObject *object) {
    PyObject *pointer = PyObject_GetAttrString(object, "_cdata");
    void *shown = pointer ? PyLong_AsVoidPtr(pointer) : NULL;
    Py_XDECREF(pointer);
    PyErr_Clear();
    return shown && shown == *(void **)handle_of(object);
}

static bool find_accessors(Accessor *get) {
    static const char *const NAMES[ACCESSOR_COUNT] = {
        [GET_DTYPE] = "aoti_torch_get_dtype",
        [GET_DEVICE_TYPE] = "aoti_torch_get_device_type",
        [GET_DEVICE_INDEX] = "aoti_torch_get_device_index",
        [GET_RANK] = "aoti_torch_get_dim",
        [GET_SHAPE] = "aoti_torch_get_sizes",
        [GET_STRIDES] = "aoti_torch_get_strides",
        [GET_DATA] = "aoti_torch_get_data_ptr",
    };
    void *library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    int found = 0;
    while (library && found < ACCESSOR_COUNT && (get[found] = (Accessor)dlsym(library, NAMES[found]))) found++;
    if (library) dlclose(library); // PyTorch keeps it loaded
    return found == ACCESSOR_COUNT;
}

static bool read_codes(const TorchReader *reader, void *handle, Codes *codes) {
    return !reader->get[GET_DTYPE](handle, &codes->dtype) &&
           !reader->get[GET_DEVICE_TYPE](handle, &codes->device_type) &&
           !reader->get[GET_DEVICE_INDEX](handle, &codes->device_index);
}

static const Kind *find_kind(const TorchReader *reader, Codes codes) {
    for (const Kind *kind = reader->kinds; kind < reader->kinds + reader->kind_count; kind++)
        if (kind->codes.dtype == codes.dtype && kind->codes.device_type == codes.device_type &&
            kind->codes.device_index == codes.device_index)
            return kind;
    return NULL;
}

static bool read_of_kind(const TorchReader *reader, void *handle, const Kind *kind, tilecc_argument *tensor) {
    int64_t rank, *shape, *strides;
    if (reader->get[GET_RANK](handle, &rank) || rank < 1 || rank > TILECC_MAX_RANK) return false;
    if (reader->get[GET_DATA](handle, (void *)&tensor->data) || reader->get[GET_SHAPE](handle, (void *)&shape) ||
        reader->get[GET_STRIDES](handle, (void *)&strides))
        return false;
    tensor->kind = TILECC_ARGUMENT_TENSOR;
    tensor->dtype = kind->dtype;
    tensor->device = kind->device;
    tensor->read_only = false;
    tensor->rank = (int)rank;
    for (int dim = 0; dim < rank; dim++) {
        tensor->shape[dim] = shape[dim];
        tensor->strides[dim] = strides[dim];
    }
    return true;
}

static void learn(TorchReader *reader, PyObject *object, const tilecc_argument *tensor) {
    if (reader->state == UNTRIED)
        reader->state = has_expected_layout(object) && find_accessors(reader->get) ? WORKING : UNUSABLE;
    Kind kind = {.dtype = tensor->dtype, .device = tensor->device};
    if (reader->state == WORKING && reader->kind_count < MOST_KINDS &&
        read_codes(reader, handle_of(object), &kind.codes))
        reader->kinds[reader->kind_count++] = kind;
}

bool torch_read(const ExchangeApi *exchange, PyObject *object, tilecc_argument *tensor) {
    static TorchReader reader; // guarded by the interpreter's lock
    Codes codes;
    const Kind *kind =
        reader.state == WORKING && read_codes(&reader, handle_of(object), &codes) ? find_kind(&reader, codes) : NULL;
    if (kind) return read_of_kind(&reader, handle_of(object), kind, tensor);
    if (!exchange_read(exchange, object, tensor)) return false;
    learn(&reader, object, tensor);
    return true;
}
