// A type's code is its position among the dtypes (127 if it is none), plus 128 for a pointer, plus 256 times its size.
// `signature.rs` appends a specialisation of `kernelproof_dtype` for the C++ types of each dtype.
template <class T, bool = __is_enum(T)> struct kernelproof_dtype { static constexpr unsigned value = 127; };
template <class T> struct kernelproof_dtype<T, true> : kernelproof_dtype<__underlying_type(T)> {};

template <class T> struct kernelproof_pointee : kernelproof_dtype<T> {};
template <class T> struct kernelproof_pointee<const T> : kernelproof_dtype<T> {};
template <class T> struct kernelproof_pointee<volatile T> : kernelproof_dtype<T> {};
template <class T> struct kernelproof_pointee<const volatile T> : kernelproof_dtype<T> {};

template <class T> struct kernelproof_code {
    static constexpr unsigned value = kernelproof_dtype<T>::value + 256 * sizeof(T);
};
template <class T> struct kernelproof_code<T*> { static constexpr unsigned value = kernelproof_pointee<T>::value + 128; };
template <> struct kernelproof_code<char*> : kernelproof_code<void*> {};
template <> struct kernelproof_code<const char*> : kernelproof_code<void*> {};
template <class T> struct kernelproof_code<T* __restrict__> : kernelproof_code<T*> {};

template <unsigned...> struct kernelproof_list {};
template <class... P> __device__ kernelproof_list<kernelproof_code<P>::value...> kernelproof_codes(void (*)(P...));
template <class List> __device__ char kernelproof_signature;
