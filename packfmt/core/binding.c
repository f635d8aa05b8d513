// The core as a Python module. _native.pyi describes it. Each function checks the sizes of its arguments, and then
// does any long work without the GIL.
#include "loan.h" // first, since Python.h must come before the system's headers

#include <errno.h>

#include "bind_images.h"
#include "io/checksum.h"
#include "io/gather.h"
#include "io/pieces.h"
#include "text/decimal.h"

// A shorter copy keeps the GIL, since getting that back can take 5 ms.
enum { WORTH_THE_GIL = 1 << 16 };

static PyObject *kernel_names(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    const Kernels *sets[MOST_KERNEL_SETS];
    int count = usable_kernels(sets);
    PyObject *names = PyList_New(count);
    for (int at = 0; names && at < count; at++) {
        PyObject *name = PyUnicode_FromString(sets[at]->name);
        if (!name || PyList_SetItem(names, at, name))
            Py_CLEAR(names);
    }
    return names;
}

static PyObject *failing(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const Kernels *kernels;
    PyObject *sequence, *seed_array, *expected_array;
    if (!PyArg_ParseTuple(arguments, "O&OOO", to_kernels, &kernels, &sequence, &seed_array, &expected_array))
        return NULL;
    Loan loan = {0};
    Py_ssize_t count = PyObject_Length(sequence);
    const Bytes *extents = borrow_bytes(&loan, sequence, count);
    const uint64_t *seeds = borrow_numbers(&loan, seed_array, count, 1);
    const uint64_t *expected = borrow_numbers(&loan, expected_array, count, 1);
    bool *is_sound = borrow_zeros(&loan, count, sizeof(bool));
    if (PyErr_Occurred())
        return give_back(&loan, NULL);
    PyThreadState *thread = PyEval_SaveThread();
    for (Py_ssize_t at = 0; at < count; at++)
        is_sound[at] = checksum(kernels, extents[at], seeds[at]) == expected[at];
    PyEval_RestoreThread(thread);
    return give_back(&loan, failed_places(is_sound, count));
}

static PyObject *views(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *memory, *offset_array, *size_array;
    if (!PyArg_ParseTuple(arguments, "OOO", &memory, &offset_array, &size_array))
        return NULL;
    Loan loan = {0};
    Py_ssize_t count = PyObject_Length(offset_array);
    const int64_t *offsets = borrow_numbers(&loan, offset_array, count, 1);
    const int64_t *sizes = borrow_numbers(&loan, size_array, count, 1);
    const Py_buffer *whole = borrow_buffer(&loan, memory, PyBUF_WRITABLE);
    PyObject *owner = whole ? PyMemoryView_FromObject(memory) : NULL; // so that the memory stays where it is
    PyObject *list = owner ? PyList_New(count) : NULL;
    for (Py_ssize_t at = 0; list && at < count; at++) {
        bool is_inside = offsets[at] >= 0 && sizes[at] >= 0 && offsets[at] <= whole->len - sizes[at];
        PyObject *view = is_inside ? new_view(owner, (uint8_t *)whole->buf + offsets[at], sizes[at])
                                   : refuse("a view lies outside the array");
        if (!view || PyList_SetItem(list, at, view))
            Py_CLEAR(list);
    }
    Py_XDECREF(owner);
    return give_back(&loan, list);
}

// What is to hold a piece of `size` bytes, of which `present` exist.
static PyObject *destination(PyObject *given, int64_t size, int64_t present) {
    if (given != Py_None && (!as_view(given) || as_view(given)->size != size))
        return refuse("a destination has the wrong size or type");
    return given != Py_None && present == size ? Py_NewRef(given) : PyBytes_FromStringAndSize(NULL, present);
}

// A list of views and bytes that are yet to be filled. `made` gets a Piece for each. None reaches past `end`.
static PyObject *new_pieces(Loan *loan, PyObject *offset_array, PyObject *size_array, PyObject *into, int64_t end,
                            Piece **made) {
    Py_ssize_t count = PyErr_Occurred() ? 0 : PyObject_Length(offset_array);
    const int64_t *offsets = borrow_numbers(loan, offset_array, count, 1);
    const int64_t *sizes = borrow_numbers(loan, size_array, count, 1);
    PyObject *given = into == Py_None ? NULL : borrow_tuple(loan, into, count);
    Piece *pieces = *made = borrow_zeros(loan, count, sizeof(Piece));
    PyObject *list = PyErr_Occurred() ? NULL : PyList_New(count);
    for (Py_ssize_t at = 0; list && at < count; at++) {
        int64_t offset = offsets[at] < end ? offsets[at] : end, size = sizes[at];
        if (offset >= 0 && size > end - offset)
            size = end - offset;
        PyObject *item = offset < 0 || size < 0
                             ? refuse("a piece is negative")
                             : destination(given ? PyTuple_GetItem(given, at) : Py_None, sizes[at], size);
        if (!item || PyList_SetItem(list, at, item))
            Py_CLEAR(list);
        else
            pieces[at] = (Piece){(uint8_t *)bytes_of(item).data, size, offset};
    }
    return list;
}

static PyObject *cut(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *data, *offsets, *sizes, *into;
    if (!PyArg_ParseTuple(arguments, "OOOO", &data, &offsets, &sizes, &into))
        return NULL;
    Loan loan = {0};
    const Py_buffer *view = borrow_buffer(&loan, data, PyBUF_SIMPLE);
    Piece *pieces;
    PyObject *list = view ? new_pieces(&loan, offsets, sizes, into, view->len, &pieces) : NULL;
    if (!list)
        return give_back(&loan, NULL);
    const Piece *stop = pieces + PyList_Size(list);
    PyThreadState *thread = PyEval_SaveThread();
    for (const Piece *piece = pieces; piece < stop; piece++) {
        if (piece->size)
            memcpy(piece->data, (const uint8_t *)view->buf + piece->offset, piece->size);
    }
    PyEval_RestoreThread(thread);
    return give_back(&loan, list);
}

// Each must hold the same kind of item as `like`.
static const Table *borrow_tables(Loan *loan, PyObject *tuple, const Py_buffer *like, size_t row_size) {
    Table *tables = borrow_zeros(loan, PyTuple_Size(tuple), sizeof(Table));
    for (Py_ssize_t at = 0; tables && at < PyTuple_Size(tuple); at++) {
        int flags = PyBUF_FORMAT | (holds_objects(like) ? PyBUF_WRITABLE : 0);
        const Py_buffer *view = borrow_buffer(loan, PyTuple_GetItem(tuple, at), flags);
        if (!view)
            return NULL;
        if (holds_objects(view) != holds_objects(like) || view->len % row_size)
            return refuse("an array has the wrong size or type");
        tables[at] = (Table){view->buf, view->len / row_size};
    }
    return tables;
}

static PyObject *gather(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *sources, *owners, *places, *out;
    if (!PyArg_ParseTuple(arguments, "O!OOO", &PyTuple_Type, &sources, &owners, &places, &out))
        return NULL;
    Loan loan = {0};
    Py_ssize_t count = PyObject_Length(places);
    Gathering gathering = {.table_count = PyTuple_Size(sources), .count = count};
    gathering.owners = borrow_numbers(&loan, owners, count, 1);
    gathering.places = borrow_numbers(&loan, places, count, 1);
    const Py_buffer *view = borrow_buffer(&loan, out, PyBUF_WRITABLE | PyBUF_FORMAT);
    if (!view || !view->len)
        return give_back(&loan, view ? Py_NewRef(Py_None) : NULL);
    if (!count || view->len % (count * view->itemsize))
        return give_back(&loan, refuse("an array has the wrong size"));
    gathering.row_size = view->len / count;
    gathering.swaps = holds_objects(view); // so no object gains or loses a reference
    if (!(gathering.tables = borrow_tables(&loan, sources, view, gathering.row_size)))
        return give_back(&loan, NULL);
    PyThreadState *thread = gathering.swaps || view->len < WORTH_THE_GIL ? NULL : PyEval_SaveThread();
    bool is_done = gather_rows(&gathering, view->buf);
    if (thread)
        PyEval_RestoreThread(thread);
    return give_back(&loan, is_done ? Py_NewRef(Py_None) : refuse("a row lies outside its array"));
}

static PyObject *split(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *rows, *offset_array, *outs;
    if (!PyArg_ParseTuple(arguments, "OOO!", &rows, &offset_array, &PyTuple_Type, &outs))
        return NULL;
    Loan loan = {0};
    Py_ssize_t count = PyObject_Length(rows), slot_count = PyTuple_Size(outs);
    const int64_t *offsets = borrow_numbers(&loan, offset_array, slot_count, 1);
    const Py_buffer *view = borrow_buffer(&loan, rows, PyBUF_SIMPLE);
    Slot *slots = borrow_zeros(&loan, slot_count, sizeof(Slot));
    if (PyErr_Occurred() || !count)
        return give_back(&loan, PyErr_Occurred() ? NULL : Py_NewRef(Py_None));
    for (Py_ssize_t at = 0; at < slot_count; at++) {
        const Py_buffer *out = borrow_buffer(&loan, PyTuple_GetItem(outs, at), PyBUF_WRITABLE);
        if (!out)
            return give_back(&loan, NULL);
        if (out->len % count || offsets[at] < 0 || offsets[at] > view->len / count - out->len / count)
            return give_back(&loan, refuse("a slot lies outside its row"));
        slots[at] = (Slot){offsets[at], out->len / count, out->buf};
    }
    PyThreadState *thread = view->len < WORTH_THE_GIL ? NULL : PyEval_SaveThread();
    split_rows(view->buf, count, view->len / count, slots, slot_count);
    if (thread)
        PyEval_RestoreThread(thread);
    return give_back(&loan, Py_NewRef(Py_None));
}

static PyObject *read_file(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int file;
    PyObject *offsets, *sizes, *into;
    if (!PyArg_ParseTuple(arguments, "iOOO", &file, &offsets, &sizes, &into))
        return NULL;
    Loan loan = {0};
    Piece *pieces;
    PyObject *list = new_pieces(&loan, offsets, sizes, into, INT64_MAX, &pieces);
    if (!list)
        return give_back(&loan, NULL);
    Py_ssize_t count = PyList_Size(list);
    PyThreadState *thread = PyEval_SaveThread();
    int error = read_pieces(file, pieces, count);
    PyEval_RestoreThread(thread);
    if (error) {
        Py_DECREF(list);
        errno = error;
        return give_back(&loan, PyErr_SetFromErrno(PyExc_OSError));
    }
    for (Py_ssize_t at = 0; list && at < count; at++) {
        if (pieces[at].size == bytes_of(PyList_GetItem(list, at)).size)
            continue;
        PyObject *shorter = PyBytes_FromStringAndSize((const char *)pieces[at].data, pieces[at].size);
        if (!shorter || PyList_SetItem(list, at, shorter))
            Py_CLEAR(list);
    }
    return give_back(&loan, list);
}

static PyObject *short_decimals(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *sequence, *value_array, *shape_array;
    if (!PyArg_ParseTuple(arguments, "OOO", &sequence, &value_array, &shape_array))
        return NULL;
    Loan loan = {0};
    Py_ssize_t count = PyObject_Length(sequence), size;
    PyObject *texts = borrow_tuple(&loan, sequence, count);
    double *values = borrow_array(&loan, value_array, count, 8, 8, PyBUF_WRITABLE);
    uint16_t *shapes = borrow_array(&loan, shape_array, count, 2, 2, PyBUF_WRITABLE);
    if (PyErr_Occurred())
        return give_back(&loan, NULL);
    for (Py_ssize_t at = 0; at < count; at++) {
        const char *text = PyUnicode_AsUTF8AndSize(PyTuple_GetItem(texts, at), &size);
        if (!text) // such as a lone surrogate, which is no number either
            PyErr_Clear();
        Decimal decimal = short_decimal((Bytes){(const uint8_t *)text, text ? size : 0});
        values[at] = decimal.value;
        shapes[at] = decimal.shape;
    }
    return give_back(&loan, Py_NewRef(Py_None));
}

static PyMethodDef FUNCTIONS[] = {
    {"kernel_names", kernel_names, METH_NOARGS, NULL},
    {"render", render, METH_VARARGS, NULL},
    {"seek_table", seek_table, METH_O, NULL},
    {"baseline", baseline, METH_O, NULL},
    {"tiles", tiles, METH_VARARGS, NULL},
    {"failing", failing, METH_VARARGS, NULL},
    {"cut", cut, METH_VARARGS, NULL},
    {"views", views, METH_VARARGS, NULL},
    {"gather", gather, METH_VARARGS, NULL},
    {"split", split, METH_VARARGS, NULL},
    {"read", read_file, METH_VARARGS, NULL},
    {"short_decimals", short_decimals, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef_Slot SLOTS[] = {
#ifdef Py_GIL_DISABLED
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0},
};

static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_methods = FUNCTIONS, .m_slots = SLOTS};

PyMODINIT_FUNC PyInit__native(void) {
    if (!view_type)
        view_type = (PyTypeObject *)PyType_FromSpec(&VIEW_SPEC);
    return view_type ? PyModuleDef_Init(&MODULE) : NULL;
}
