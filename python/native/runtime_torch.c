// Reads PyTorch's tensors through the accessors of its stable C interface.
//
// Its exchange table does the same work, but takes a reference to each tensor, and with it the interpreter's lock
// twice: a quarter of what a launch costs outside the driver. So the table reads only the first tensor of each dtype
// and device, which teaches us what the accessors' codes mean.
//
// That interface says nothing of autograd or tracing, and asking through Python would add a tenth to a launch. Those
// questions go to functions that PyTorch exports for C++, none of which throws as it is called here. Where anything is
// not as expected, no tensor is read, and calls take the way through Python.
#include "runtime.h"

#include <dlfcn.h>
#include <string.h>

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
    Accessor get[ACCESSOR_COUNT];
    bool (*is_grad_enabled)(void), (*requires_grad)(void *implementation), (*is_negated)(void *handle);
    bool (*is_key_included)(uint16_t dispatch_key);
    void **(*version_counter)(void *handle); // which points to NULL for a tensor made in inference mode
    void (*bump_version)(void *handle);
} Functions;

// The same as in tilecc/torch_ops.py.
static const char *const TRACING_KEYS[] = {"Python", "PreDispatch", "Tracer", "FuncTorchDynamicLayerFrontMode"};

enum { TRACING_KEY_COUNT = sizeof TRACING_KEYS / sizeof *TRACING_KEYS };

typedef struct {
    enum { UNTRIED, WORKING, UNUSABLE } state;
    Functions call;
    uint16_t tracing_keys[TRACING_KEY_COUNT];
    PyObject *forward_mode, *level_name; // the globals of torch.autograd.forward_ad, and one of their names
    PyObject *no_level;                  // -1, of which Python has one
    Kind kinds[MOST_KINDS];
    int kind_count;
} TorchReader;

// What has been learnt of the one PyTorch in the process. The interpreter's lock guards it.
static TorchReader *the_reader(void) {
    static TorchReader reader;
    return &reader;
}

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

static bool find_functions(Functions *functions) {
    static const char *const NAMES[] = {
        "aoti_torch_get_dtype",
        "aoti_torch_get_device_type",
        "aoti_torch_get_device_index",
        "aoti_torch_get_dim",
        "aoti_torch_get_sizes",
        "aoti_torch_get_strides",
        "aoti_torch_get_data_ptr",
        "_ZN3c108GradMode10is_enabledEv",
        "_ZNK3c1010TensorImpl13requires_gradEv",
        "_ZN2at6native6is_negERKNS_6TensorE",
        "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE",
        "_ZN5torch8autograd4impl15version_counterERKN2at6TensorE",
        "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE",
    };
    void *addresses[sizeof NAMES / sizeof *NAMES], *library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
    _Static_assert(sizeof addresses == sizeof *functions, "one name for each function");
    size_t found = 0, count = sizeof NAMES / sizeof *NAMES;
    while (library && found < count && (addresses[found] = dlsym(library, NAMES[found]))) found++;
    if (library) dlclose(library); // PyTorch keeps it loaded
    if (found == count) memcpy(functions, addresses, sizeof addresses);
    return found == count;
}

// Their numbers differ between releases.
static bool find_tracing_keys(uint16_t *keys) {
    PyObject *module = PyImport_ImportModule("torch._C");
    for (int i = 0; i < TRACING_KEY_COUNT && !PyErr_Occurred(); i++) {
        PyObject *key = PyObject_CallMethod(module, "_parse_dispatch_key", "s", TRACING_KEYS[i]);
        keys[i] = key ? (uint16_t)PyLong_AsLong(key) : 0;
        Py_XDECREF(key);
    }
    Py_XDECREF(module);
    bool found = !PyErr_Occurred();
    PyErr_Clear();
    return found;
}

static bool find_forward_mode(TorchReader *reader) {
    PyObject *module = PyImport_ImportModule("torch.autograd.forward_ad");
    reader->forward_mode = module ? PyObject_GenericGetDict(module, NULL) : NULL;
    reader->level_name = reader->forward_mode ? PyUnicode_InternFromString("_current_level") : NULL;
    reader->no_level = PyLong_FromLong(-1);
    Py_XDECREF(module);
    PyErr_Clear();
    return reader->level_name;
}

static bool read_codes(const TorchReader *reader, void *handle, Codes *codes) {
    return !reader->call.get[GET_DTYPE](handle, &codes->dtype) &&
           !reader->call.get[GET_DEVICE_TYPE](handle, &codes->device_type) &&
           !reader->call.get[GET_DEVICE_INDEX](handle, &codes->device_index);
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
    if (reader->call.get[GET_RANK](handle, &rank) || rank < 1 || rank > TILECC_MAX_RANK) return false;
    if (reader->call.get[GET_DATA](handle, (void *)&tensor->data) ||
        reader->call.get[GET_SHAPE](handle, (void *)&shape) || reader->call.get[GET_STRIDES](handle, (void *)&strides))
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

static bool read_and_learn(TorchReader *reader, const ExchangeApi *exchange, PyObject *object,
                           tilecc_argument *tensor) {
    if (!exchange_read(exchange, object, tensor)) return false;
    Kind kind = {.dtype = tensor->dtype, .device = tensor->device};
    if (reader->kind_count < MOST_KINDS && read_codes(reader, handle_of(object), &kind.codes))
        reader->kinds[reader->kind_count++] = kind;
    return true;
}

static bool start(TorchReader *reader, PyObject *object) {
    if (reader->state == UNTRIED) {
        bool works = has_expected_layout(object) && find_functions(&reader->call) &&
                     find_tracing_keys(reader->tracing_keys) && find_forward_mode(reader);
        reader->state = works ? WORKING : UNUSABLE;
    }
    return reader->state == WORKING;
}

bool torch_read(const ExchangeApi *exchange, PyObject *object, tilecc_argument *tensor) {
    TorchReader *reader = the_reader();
    void *handle = handle_of(object);
    if (!start(reader, object) || reader->call.is_negated(handle)) return false;
    if (reader->call.requires_grad(*(void **)handle) && reader->call.is_grad_enabled()) return false;
    Codes codes;
    const Kind *kind = read_codes(reader, handle, &codes) ? find_kind(reader, codes) : NULL;
    return kind ? read_of_kind(reader, handle, kind, tensor) : read_and_learn(reader, exchange, object, tensor);
}

bool torch_is_tracing(void) {
    const TorchReader *reader = the_reader();
    for (int i = 0; i < TRACING_KEY_COUNT; i++)
        if (reader->call.is_key_included(reader->tracing_keys[i])) return true;
    PyObject *level = PyDict_GetItemWithError(reader->forward_mode, reader->level_name);
    return level != reader->no_level;
}

void torch_note_write(PyObject *object) {
    const Functions *call = &the_reader()->call;
    if (*call->version_counter(handle_of(object))) call->bump_version(handle_of(object));
}
