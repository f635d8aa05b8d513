// Borrowing Python's objects for one call, with their sizes checked. It is a part of binding.c.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "kernels/kernels.h"
#include "view.h"

// A buffer must stay where it is until it is released, so they form a list. An entry has a view or memory.
typedef struct Borrowed {
    Py_buffer view;
    void *memory;
    struct Borrowed *next;
} Borrowed;

// What a call has borrowed. It starts as zeros, and `give_back` ends it.
typedef struct {
    Borrowed *buffers;
    PyObject *tuples[2];
    int tuple_count;
} Loan;

static PyObject *give_back(Loan *loan, PyObject *result) {
    for (Borrowed *buffer = loan->buffers, *next; buffer; buffer = next) {
        next = buffer->next;
        PyBuffer_Release(&buffer->view);
        PyMem_Free(buffer->memory);
        PyMem_Free(buffer);
    }
    for (int at = 0; at < loan->tuple_count; at++)
        Py_DECREF(loan->tuples[at]);
    return result;
}

static void *refuse(const char *reason) {
    PyErr_SetString(PyExc_ValueError, reason);
    return NULL;
}

static Borrowed *new_entry(Loan *loan) {
    if (PyErr_Occurred())
        return NULL;
    Borrowed *entry = PyMem_Calloc(1, sizeof *entry);
    if (!entry) {
        PyErr_NoMemory();
        return NULL;
    }
    entry->next = loan->buffers;
    return loan->buffers = entry;
}

static const Py_buffer *borrow_buffer(Loan *loan, PyObject *object, int flags) {
    Borrowed *entry = new_entry(loan);
    return entry && !PyObject_GetBuffer(object, &entry->view, flags) ? &entry->view : NULL;
}

// For a buffer that was borrowed with PyBUF_FORMAT.
static bool holds_objects(const Py_buffer *view) { return !strcmp(view->format, "O"); }

// Like the others that borrow, this does nothing after an error, so one test can follow several calls.
static void *borrow_array(Loan *loan, PyObject *object, size_t count, size_t row_size, size_t alignment, int flags) {
    const Py_buffer *view = borrow_buffer(loan, object, flags);
    if (!view)
        return NULL;
    if (view->len % row_size || view->len / row_size != count || (count && (uintptr_t)view->buf % alignment))
        return refuse("an array has the wrong size or alignment");
    return view->buf;
}

static const void *borrow_numbers(Loan *loan, PyObject *object, size_t count, size_t per_row) {
    return borrow_array(loan, object, count, 8 * per_row, 8, PyBUF_SIMPLE);
}

// A tuple keeps its items alive while other threads run.
static PyObject *borrow_tuple(Loan *loan, PyObject *sequence, Py_ssize_t count) {
    PyObject *tuple = PyErr_Occurred() ? NULL : PySequence_Tuple(sequence);
    if (!tuple)
        return NULL;
    loan->tuples[loan->tuple_count++] = tuple;
    return PyTuple_Size(tuple) == count ? tuple : refuse("a sequence has the wrong length");
}

static Bytes bytes_of(PyObject *item) {
    const View *view = as_view(item);
    if (view)
        return (Bytes){view->data, view->size};
    return (Bytes){(const uint8_t *)PyBytes_AsString(item), PyBytes_Size(item)};
}

static void *borrow_zeros(Loan *loan, size_t count, size_t size) {
    Borrowed *entry = new_entry(loan);
    if (entry && !(entry->memory = PyMem_Calloc(count, size)))
        PyErr_NoMemory();
    return entry ? entry->memory : NULL;
}

// They can be read without the GIL, since neither bytes nor a view can move.
static const Bytes *borrow_bytes(Loan *loan, PyObject *sequence, Py_ssize_t count) {
    PyObject *tuple = borrow_tuple(loan, sequence, count);
    Bytes *all = borrow_zeros(loan, count, sizeof(Bytes));
    for (Py_ssize_t at = 0; all && at < count; at++) {
        PyObject *item = PyTuple_GetItem(tuple, at);
        if (!as_view(item) && !PyBytes_Check(item))
            return refuse("a sequence holds something other than bytes and views");
        all[at] = bytes_of(item);
    }
    return all;
}

static PyObject *failed_places(const bool *is_sound, Py_ssize_t count) {
    PyObject *places = PyList_New(0);
    for (Py_ssize_t at = 0; places && at < count; at++) {
        if (is_sound[at])
            continue;
        PyObject *place = PyLong_FromSsize_t(at);
        if (!place || PyList_Append(places, place))
            Py_CLEAR(places);
        Py_XDECREF(place);
    }
    return places;
}

// A converter for PyArg_ParseTuple, from a name.
static int to_kernels(PyObject *name, void *kernels) {
    const Kernels *sets[MOST_KERNEL_SETS];
    for (int at = 0, count = usable_kernels(sets); at < count; at++) {
        if (PyUnicode_Check(name) && !PyUnicode_CompareWithASCIIString(name, sets[at]->name)) {
            *(const Kernels **)kernels = sets[at];
            return 1;
        }
    }
    refuse("this CPU has no such kernels");
    return 0;
}
