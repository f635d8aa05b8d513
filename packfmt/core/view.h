// A Python object for a part of an array. Unlike a memoryview it is small, and the garbage collector passes it by,
// which matters since a shuffle buffer may hold millions. Python can only read it. Only loan.h includes this.
#pragma once

typedef struct {
    PyObject_HEAD PyObject *owner;
    uint8_t *data;
    Py_ssize_t size;
} View;

static void view_free(PyObject *self) {
    Py_DECREF(((View *)self)->owner);
    PyObject_Free(self);
}

static Py_ssize_t view_length(PyObject *self) { return ((View *)self)->size; }

static int view_buffer(PyObject *self, Py_buffer *buffer, int flags) {
    return PyBuffer_FillInfo(buffer, self, ((View *)self)->data, ((View *)self)->size, true, flags);
}

static PyTypeObject VIEW_TYPE = {
    .ob_base = {PyObject_HEAD_INIT(NULL)},
    .tp_name = "packfmt.core._native.View",
    .tp_basicsize = sizeof(View),
    .tp_dealloc = view_free,
    .tp_as_sequence = &(PySequenceMethods){.sq_length = view_length},
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = view_buffer},
};

static View *as_view(PyObject *object) { return Py_IS_TYPE(object, &VIEW_TYPE) ? (View *)object : NULL; }

static PyObject *new_view(PyObject *owner, uint8_t *data, Py_ssize_t size) {
    View *view = PyObject_New(View, &VIEW_TYPE);
    if (view) {
        view->owner = Py_NewRef(owner);
        view->data = data;
        view->size = size;
    }
    return (PyObject *)view;
}
