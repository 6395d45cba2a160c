// Reads tensors through DLPack: from a capsule, or with no Python call at all through a library's exchange table.
#include "runtime.h"

#include <string.h>

// These follow version 1 of DLPack's binary interface.
enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_CUDA_MANAGED = 13, DL_READ_ONLY = 1 };

typedef struct {
    void *data;
    int32_t device_type, device_id, rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} DlTensor;

typedef struct {
    uint32_t major, minor;
    void *manager, *deleter;
    uint64_t flags;
    DlTensor tensor;
} DlVersionedTensor;

struct ExchangeApi {
    uint32_t major, minor;
    void *previous, *allocator, *managed_from_object, *managed_to_object;
    int (*tensor_from_object)(void *object, DlTensor *tensor);
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
};

static const char *dtype_of(const DlTensor *tensor) {
    static const struct {
        uint8_t code, bits, lanes;
        const char *name;
    } DTYPES[] = {
        {2, 16, 1, "float16"},     {4, 16, 1, "bfloat16"},       {2, 32, 1, "float32"},
        {0, 32, 1, "int32"},       {0, 64, 1, "int64"},          {10, 8, 1, "float8_e4m3fn"},
        {12, 8, 1, "float8_e5m2"}, {14, 8, 1, "float8_e8m0fnu"}, {17, 4, 2, "float4_e2m1fn_x2"},
        {0, 8, 1, "int8"},         {1, 8, 1, "uint8"},           {6, 8, 1, "bool"},
        {0, 16, 1, "int16"},       {1, 16, 1, "uint16"},         {1, 32, 1, "uint32"},
        {1, 64, 1, "uint64"},      {2, 64, 1, "float64"},
    };
    for (size_t i = 0; i < sizeof DTYPES / sizeof *DTYPES; i++)
        if (DTYPES[i].code == tensor->code && DTYPES[i].bits == tensor->bits && DTYPES[i].lanes == tensor->lanes)
            return DTYPES[i].name;
    return NULL;
}

// Sets only the fields that a tensor has: clearing the rest would be a tenth of a launch's time here.
static void convert(const DlTensor *from, int device, tilecc_argument *to) {
    to->kind = TILECC_ARGUMENT_TENSOR;
    to->data = (void *)((uintptr_t)from->data + from->byte_offset);
    to->dtype = dtype_of(from);
    to->device = device;
    to->read_only = false;
    to->rank = from->rank;
    int64_t dense = 1;
    for (int dim = from->rank - 1; dim >= 0; dense *= from->shape[dim--]) {
        to->shape[dim] = from->shape[dim];
        to->strides[dim] = from->strides ? from->strides[dim] : dense;
    }
}

bool exchange_read(const ExchangeApi *exchange, PyObject *object, tilecc_argument *tensor) {
    DlTensor found;
    if (exchange->tensor_from_object(object, &found) != 0) {
        PyErr_Clear();
        return false;
    }
    if (found.device_type != DL_CUDA || found.rank < 1 || found.rank > TILECC_MAX_RANK) return false;
    convert(&found, found.device_id, tensor);
    return tensor->dtype;
}

bool exchange_stream(const ExchangeApi *exchange, int device, void **stream) {
    if (exchange->current_stream(DL_CUDA, device, stream) == 0) return true;
    PyErr_Clear();
    return false;
}

// adopt(tensor_type, parameter_type, capsule). The table lasts as long as the process.
PyObject *launcher_adopt(Launcher *self, PyObject *arguments) {
    PyObject *types[2], *capsule;
    if (!PyArg_ParseTuple(arguments, "OOO", &types[0], &types[1], &capsule)) return NULL;
    if (self->exchange || !PyCapsule_IsValid(capsule, "dlpack_exchange_api")) Py_RETURN_NONE;
    const ExchangeApi *exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    if (exchange->major != 1 || !exchange->tensor_from_object || !exchange->current_stream) Py_RETURN_NONE;
    for (int i = 0; i < 2; i++) self->tensor_types[i] = Py_NewRef(types[i]);
    self->exchange = exchange;
    Py_RETURN_NONE;
}

static const DlTensor *open_capsule(PyObject *capsule, bool *read_only) {
    *read_only = false;
    if (!PyCapsule_IsValid(capsule, "dltensor_versioned")) return PyCapsule_GetPointer(capsule, "dltensor");
    const DlVersionedTensor *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    *read_only = versioned->flags & DL_READ_ONLY;
    if (versioned->major == 1) return &versioned->tensor;
    PyErr_Format(PyExc_TypeError, "tilecc reads version 1 of DLPack, not %u", versioned->major);
    return NULL;
}

// The capsule is left unconsumed, so the tensor lives as long as it does.
PyObject *describe_dlpack(PyObject *module, PyObject *capsule) {
    (void)module;
    bool read_only;
    const DlTensor *found = open_capsule(capsule, &read_only);
    if (!found) return NULL;
    bool on_gpu = found->device_type == DL_CUDA || found->device_type == DL_CUDA_MANAGED;
    if (!on_gpu && found->device_type != DL_CPU && found->device_type != DL_CUDA_HOST)
        return PyErr_Format(PyExc_ValueError, "it is neither on the host nor on an NVIDIA GPU");
    if (found->rank > TILECC_MAX_RANK)
        return PyErr_Format(PyExc_ValueError, "it has more than %d dimensions", TILECC_MAX_RANK);
    tilecc_argument tensor;
    convert(found, on_gpu ? found->device_id : TILECC_HOST, &tensor);
    return Py_BuildValue("NsiNNN", PyLong_FromVoidPtr(tensor.data),
                         tensor.dtype ? tensor.dtype : "of a dtype that no kernel has", tensor.device,
                         PyBool_FromLong(read_only), tuple_of_integers(tensor.shape, tensor.rank),
                         tuple_of_integers(tensor.strides, tensor.rank));
}
