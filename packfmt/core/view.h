// A Python object for a part of an array. Unlike a memoryview it is small, and the garbage collector passes it by,
// which matters since a shuffle buffer may hold millions. Python can only read it. Only loan.h includes this.
#pragma once

typedef struct {
    PyObject_HEAD PyObject *owner;
    uint8_t *data;
    Py_ssize_t size;
} View;

static PyTypeObject *view_type; // made when the module is first imported

static void view_free(PyObject *self) {
    Py_DECREF(((View *)self)->owner);
    PyObject_Free(self);
    Py_DECREF((PyObject *)view_type);
}

static Py_ssize_t view_length(PyObject *self) { return ((View *)self)->size; }

static int view_buffer(PyObject *self, Py_buffer *buffer, int flags) {
    return PyBuffer_FillInfo(buffer, self, ((View *)self)->data, ((View *)self)->size, true, flags);
}

static PyType_Spec VIEW_SPEC = {
    .name = "packfmt.core._native.View",
    .basicsize = sizeof(View),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE,
    .slots =
        (PyType_Slot[]){{Py_tp_dealloc, view_free}, {Py_sq_length, view_length}, {Py_bf_getbuffer, view_buffer}, {0}},
};

static View *as_view(PyObject *object) { return Py_IS_TYPE(object, view_type) ? (View *)object : NULL; }

static PyObject *new_view(PyObject *owner, uint8_t *data, Py_ssize_t size) {
    View *view = PyObject_New(View, view_type);
    if (view) {
        view->owner = Py_NewRef(owner);
        view->data = data;
        view->size = size;
    }
    return (PyObject *)view;
}
